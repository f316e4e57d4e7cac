"""Small models with random weights, saved in directories, which replace downloads."""

import json

import numpy as np
import timm
import transformers
from safetensors.torch import save_file
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from slamtune.seeding import use_seed

VIT = {"img_size": 64, "embed_dim": 24, "depth": 1, "num_heads": 2}

TOPICS = {"fruit": "apple pear plum fig lime", "tool": "saw drill axe file nail", "pet": "cat dog fish bird mouse"}
STOP_WORDS = "the a my is of and with some new old"
WORDS = " ".join([STOP_WORDS, *TOPICS.values()]).split()


def save_timm_model(directory, architecture="vit_tiny_patch16_224", arguments=VIT, seed=0):
    """Save a timm model in `directory`, and return its `model=` name."""
    with use_seed(seed):
        network = timm.create_model(architecture, num_classes=7, **arguments)
    directory.mkdir(exist_ok=True)
    save_file(network.state_dict(), directory / "model.safetensors")
    pretrained_cfg = {key: network.pretrained_cfg[key] for key in ("input_size", "fixed_input_size", "mean", "std")}
    if "img_size" in arguments:
        pretrained_cfg["input_size"] = [3, arguments["img_size"], arguments["img_size"]]
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": pretrained_cfg}
    (directory / "config.json").write_text(json.dumps(config))
    return f"local-dir:{directory}"


def save_text_model(directory, seed=0):
    """Save a BERT with a 16-token context and one token for each word, and return its `model=` name."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    with use_seed(seed):
        network = transformers.BertModel(transformers.BertConfig(vocab_size=30, max_position_embeddings=16, **sizes))
    network.save_pretrained(directory)
    (directory / "vocab.txt").write_text("\n".join(words))
    transformers.BertTokenizerFast.from_pretrained(directory, model_max_length=16).save_pretrained(directory)
    return f"hf:{directory}"


def generate_sentences(count=150, seed=0):
    """Return texts on three topics, labels for the first 12 of them, and the true labels of all."""
    rng = np.random.default_rng(seed)
    topics = [list(TOPICS)[row % 3] for row in range(count)]
    texts = [" ".join([*rng.choice(STOP_WORDS.split(), 2), *rng.choice(TOPICS[topic].split(), 5)]) for topic in topics]
    return texts, topics[:12] + [None] * (count - 12), np.array(topics)


def save_bert(directory, seed=0, max_length=32, **tokenizer_options):
    """Save a BERT whose output depends strongly on token order and type, and return its path."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "query", ":", "##s"]
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=len(words), max_position_embeddings=40, initializer_range=0.3, **sizes)
    with use_seed(seed):
        transformers.BertModel(config).save_pretrained(directory)
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, model_max_length=max_length, **tokenizer_options)
    tokenizer.save_pretrained(directory)
    return str(directory)


def save_decoder(directory, **tokenizer_options):
    """Save a Qwen3 with a left-padding, byte-level tokenizer that adds no special tokens, and return its path."""
    backend = ByteLevelBPETokenizer()
    backend.train_from_iterator([" ".join(WORDS)] * 2, special_tokens=["</s>"], show_progress=False)
    options = {"pad_token": "</s>", "padding_side": "left", "model_max_length": 32} | tokenizer_options
    tokenizer = transformers.TokenizersBackend(tokenizer_object=Tokenizer.from_str(backend.to_str()), **options)
    tokenizer.save_pretrained(directory)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.Qwen3Config(vocab_size=len(tokenizer), initializer_range=0.3, **sizes, **heads)
    with use_seed(0):
        transformers.Qwen3Model(config).save_pretrained(directory)
    return str(directory)
