"""Tiny sentence-transformers models, one for each feature of the library that affects an embedding."""

import json
from pathlib import Path

import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Router,
    StaticEmbedding,
    Transformer,
)

from slamtune import Data
from slamtune.encoders import create_encoder
from slamtune.seeding import use_seed
from slamtune.training import Hardware
from tests.tiny_models import generate_sentences, save_bert, save_decoder

PROMPT = {"prompts": {"task": "some new fig and some old saw : "}, "default_prompt_name": "task"}
CHAT_TEMPLATE = "{% for message in messages %}the {{ message['content'] | trim }} is old </s>{% endfor %}"
SHORT_TEXTS = ["the cat", "", "  My OLD Drill is new\n", "figs and 7 pears", "a", "é 订 [SEP]"]


def save_model(*modules, directory="model", **options):
    """Save the modules in the working directory, and return the model's path."""
    SentenceTransformer(modules=list(modules), device="cpu", **options).save(directory, create_model_card=False)
    return f"./{directory}"


def build_encoder(path):
    data = Data.from_texts(*generate_sentences(20)[:2])
    return create_encoder(f"hf:{path}", data, Hardware.from_arguments("cpu", "float32"))


def build_bert(**options):
    return Transformer(save_bert("bert", **options))


def build_static_embedding():
    return StaticEmbedding(transformers.AutoTokenizer.from_pretrained(save_bert("bert")), embedding_dim=32)


def save_lowercasing_model():
    """The tokenizer is cased, and sentence_bert_config.json asks for lowercasing."""
    path = save_model(build_bert(do_lower_case=False), Pooling(32))
    Path(path, "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 24, "do_lower_case": True}))
    return path


def save_token_type_model():
    """The tokenizer gives the text's tokens type 1, where a model without token_type_ids assumes 0."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_bert("bert"))
    backend = tokenizer.backend_tokenizer
    backend.post_processor.single = "[CLS]:0 $A:1 [SEP]:1"
    names = ["input_ids", "token_type_ids", "attention_mask"]
    options = {"pad_token": "[PAD]", "model_max_length": 32, "model_input_names": names}
    transformers.TokenizersBackend(tokenizer_object=backend, **options).save_pretrained("bert")
    return save_model(Transformer("bert"), Pooling(32))


def save_router_model():
    """The default route is the second, and has its own tokenizer and a shorter window."""
    document_modules = [Transformer(save_decoder("decoder", model_max_length=24)), Pooling(32)]
    return save_model(Router.for_query_document([build_bert(), Pooling(32)], document_modules))


def save_nested_model():
    """The Router is not the first module, so its routes are two directories deep."""
    return save_model(build_bert(), Pooling(32), Router.for_query_document([Dense(32, 8)], [Dense(32, 12)]))


MODELS = {
    "plain_transformer": lambda: "./" + save_bert("bert"),
    "dense_and_truncate_dim": lambda: save_model(
        build_bert(), Pooling(32, ("cls", "max")), Dense(64, 24), Normalize(), truncate_dim=10
    ),
    "excluded_prompt": lambda: save_model(build_bert(), Pooling(32, include_prompt=False), **PROMPT),
    "static": lambda: save_model(build_static_embedding(), Normalize()),
    "static_with_prompt": lambda: save_model(build_static_embedding(), Dense(32, 8), **PROMPT),
    "lowercase": save_lowercasing_model,
    "token_types": save_token_type_model,
    "left_padding": lambda: save_model(build_bert(padding_side="left"), Pooling(32, "weightedmean")),
    "last_token": lambda: save_model(Transformer(save_decoder("decoder")), Pooling(32, "lasttoken")),
    "chat_template": lambda: save_model(
        Transformer(save_decoder("decoder", chat_template=CHAT_TEMPLATE, model_max_length=48)),
        Pooling(32, "lasttoken"),
        **PROMPT,
    ),
    "router": save_router_model,
    "nested_router": save_nested_model,
}


def save_named_model(name):
    with use_seed(0):
        return MODELS[name]()
