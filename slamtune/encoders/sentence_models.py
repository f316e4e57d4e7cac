"""Loading and saving a sentence-transformers model, and reading its prompt and its context window."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from slamtune.checks import InputError
from slamtune.models.hub import read_model_files

MAX_WINDOW = 508  # tokens of text in a chunk; the cost of attention is quadratic in them
MIN_RESERVED_TOKENS = 4  # of the model's maximum sequence length
BOUNDARY_TOKENS = 2  # a chunk that starts or ends inside a word can have more tokens than it had within its text
E5_NAME = re.compile(r"(?<![a-z0-9])m?e5[-_](small|base|large)(?!.*instruct)", re.IGNORECASE)
E5_PROMPT = "query: "  # what E5's model cards prescribe for classification
TRANSFORMER_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
MODULE_FILES = {  # by class name; any other module has a config.json
    "PreTrainedModel": TRANSFORMER_FILES,
    "Transformer": [*TRANSFORMER_FILES, "sentence_bert_config.json"],
    "StaticEmbedding": ["model.safetensors", "tokenizer.json"],
    "Dense": ["config.json", "model.safetensors"],
    "Router": ["router_config.json"],
    "Normalize": [],
}


def load_network(files: Mapping[str, bytes]) -> Any:
    """Return a SentenceTransformer. The library sees only `files`, which include no code and no pickle."""
    from sentence_transformers import SentenceTransformer

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary, _disable_progress_bars():
        directory = Path(temporary).resolve()
        try:
            paths = [*files, *(module["path"] for module in json.loads(files.get("modules.json", b"[]")))]
            if outside_paths := [path for path in paths if not (directory / path).resolve().is_relative_to(directory)]:
                raise ValueError(f"{outside_paths[0]} is outside the model directory")
            for path, contents in files.items():
                (directory / path).parent.mkdir(parents=True, exist_ok=True)
                (directory / path).write_bytes(contents)
            options = {"local_files_only": True, "trust_remote_code": False, "model_kwargs": {"dtype": torch.float32}}
            return SentenceTransformer(str(directory), device="cpu", **options)  # type: ignore[arg-type]
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            raise InputError(f"Cannot load the text model (custom code is never run): {error}") from None


def serialize_network(network: Any) -> dict[str, bytes]:
    """Return the files from which `load_network` rebuilds `network`."""
    with tempfile.TemporaryDirectory() as directory, _disable_progress_bars():
        network.save(directory, create_model_card=False)
        return read_model_files(Path(directory))


def list_required_files(directory: Path) -> list[str]:
    """Return the paths that the library looks up, as far as the files that are already in `directory` name them.

    The library requests config_sentence_transformers.json before any module's files. Models in the older layout, such
    as E5, may lack it.
    """
    if not (directory / "modules.json").is_file():
        return ["modules.json", *_list_module_files(directory, "", "PreTrainedModel")]
    modules = json.loads((directory / "modules.json").read_bytes())
    is_older_layout = all(module["type"].startswith("sentence_transformers.models.") for module in modules)
    paths = [] if is_older_layout else ["config_sentence_transformers.json"]
    for module in modules:
        paths += _list_module_files(directory, module["path"], module["type"])
    return paths


def _list_module_files(directory: Path, module_path: str, module_type: str) -> list[str]:
    def read_entry(name: str, key: str) -> dict[str, str]:
        path = directory / module_path / name
        return json.loads(path.read_bytes()).get(key, {}) if path.is_file() else {}

    shards = sorted(set(read_entry("model.safetensors.index.json", "weight_map").values()))
    names = MODULE_FILES.get(module_type.rpartition(".")[2], ["config.json"])
    if shards:
        names = [*shards, *(name for name in names if name != "model.safetensors")]
    paths = [Path(module_path, name).as_posix() for name in names]
    for name, route_module_type in read_entry("router_config.json", "types").items():
        paths += _list_module_files(directory, Path(module_path, name).as_posix(), route_module_type)
    return paths


def list_text_modules(network: Any) -> list[Any]:
    """Return the modules in order of execution, with a leading Router replaced by the route that `encode` takes."""
    from sentence_transformers.sentence_transformer.modules import Router

    modules = list(network)
    while isinstance(router := modules[0], Router):
        modules[:1] = router.sub_modules[router._resolve_route(modality="text")].children()
    return modules


def get_default_prompt(network: Any) -> str:
    return network.prompts.get(network.default_prompt_name) or ""


def select_prompt(network: Any, model_name: str) -> str:
    """Return the model's default prompt. E5 models need one, which their files do not declare.

    The instruction-tuned E5 models are excluded: they take a task description instead of the prefix.
    """
    if network.default_prompt_name is None and E5_NAME.search(model_name):
        return network.prompts.get("query") or E5_PROMPT
    return get_default_prompt(network)


def measure_window(network: Any, prompt: str) -> int | None:
    """Return how many tokens of text fit beside the prompt, the chat template and the special tokens.

    None means that texts are not split: static embeddings have no limit, and a slow tokenizer gives no offsets.
    """
    tokenizer = list_text_modules(network)[0].tokenizer
    if not getattr(tokenizer, "is_fast", False):
        return None
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers builds when the files are missing
        raise ValueError("its tokenizer has no vocabulary. Save the tokenizer into the model's directory.")

    def count_tokens(text: str) -> int:
        features = network.preprocess([text], prompt=prompt or None)
        return int(features.get("attention_mask", torch.ones_like(features["input_ids"])).sum())

    max_length = count_tokens("a " * 2 * MAX_WINDOW)  # the library truncates it to the limit in effect
    overhead = count_tokens("a") - len(tokenizer.tokenize("a"))
    window = min(MAX_WINDOW, max_length - max(MIN_RESERVED_TOKENS, overhead + BOUNDARY_TOKENS))
    if window < 1:
        raise ValueError(
            f"its prompt and chat template leave no room for text in its {max_length} tokens. "
            "Shorten the prompt in config_sentence_transformers.json, or use another model."
        )
    return window


@contextmanager
def _disable_progress_bars() -> Iterator[None]:
    """Disable the progress bar that transformers draws for every load and save."""
    from transformers.utils import logging

    with ExitStack() as stack:
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
        logging.disable_progress_bar()
        yield
