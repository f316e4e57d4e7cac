"""A model's files, from the Hugging Face Hub or a directory: safetensors and plain data, never code or pickles.

In the file patterns, * also matches across directories, as in the Hub's client. `ESSENTIAL_FILES` determine a model's
output; a snapshot that another library cached may lack the other `ALLOWED_FILES`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from slamtune.checks import InputError
from slamtune.terminal import print_message

WEIGHT_FILES = ["model.safetensors", "*/model.safetensors", "model-*-of-*.safetensors", "*/model-*-of-*.safetensors"]
CONFIG_FILES = ["config.json", "*/config.json", "*.safetensors.index.json"]
MODULE_FILES = ["modules.json", "config_sentence_transformers.json", "*sentence_*_config.json", "*router_config.json"]
TOKENIZER_FILES = ["*tokenizer.json", "*tokenizer_config.json", "*chat_template.jinja"]
ESSENTIAL_FILES = [*WEIGHT_FILES, *CONFIG_FILES, *MODULE_FILES, *TOKENIZER_FILES]
ALLOWED_FILES = [*WEIGHT_FILES, "*.json", "*.txt", "*.model", "*.jinja"]
OTHER_BACKENDS = ["onnx/*", "openvino/*"]
HUB_TIMEOUT_SECONDS = 10  # for the first request
MAX_ETAG_TIMEOUT_SECONDS = 86_400  # the client overflows on the years that some mirrors advise for HF_HUB_ETAG_TIMEOUT
ETAG_TIMEOUT_LOCK = Lock()

ListRequiredFiles = Callable[[Path], list[str]]  # the paths that a loader looks up in a model's directory


class ModelUnavailableError(InputError):
    """A model is not on this machine, and the Hub cannot be reached."""


def check_model_directory(path: str, config_names: list[str]) -> Path:
    """Return the expanded `path`, or raise `InputError` unless it has weights and one of the files `config_names`."""
    directory = Path(path).expanduser()
    if not any((directory / name).is_file() for name in config_names):
        raise InputError(f"{directory} is not a model directory: it has no {config_names[-1]}.")
    if not _find_files(directory, WEIGHT_FILES):
        raise InputError(f"{directory} has no model.safetensors, and pickled weights are never loaded. Convert them.")
    return directory


def get_hub_snapshot(name: str, list_required_files: ListRequiredFiles = lambda directory: ["config.json"]) -> Path:
    """Return the snapshot of "owner/model" or "owner/model@revision". A complete one is used without a request.

    Raises:
        ModelUnavailableError: If the snapshot is missing or incomplete, and the download fails.
        InputError: If the repository or revision does not exist, or has no safetensors weights.
    """
    import huggingface_hub as hub

    repository, revision = _split_revision(name)
    directory, missing_files = _inspect_cache(repository, revision, list_required_files)
    if directory and not missing_files:
        return directory
    try:
        hub.model_info(repository, revision=revision, timeout=HUB_TIMEOUT_SECONDS)  # the other calls wait far longer
        tree = hub.list_repo_tree(repository, revision=revision, recursive=True)
        sizes = {file.path: getattr(file, "size", 0) for file in tree}
        if not _filter_paths(sizes, WEIGHT_FILES):
            raise InputError(f"{name} has no model.safetensors, and pickled weights are never loaded.")
        paths = _filter_paths(sizes, ALLOWED_FILES)
        size = sum(sizes[path] for path in paths if not (directory and (directory / path).exists()))
        print_message(f"Downloading {name} ({size / 1e6:,.0f} MB) from the Hugging Face Hub, once.")
        patterns: dict[str, Any] = {"allow_patterns": ALLOWED_FILES, "ignore_patterns": OTHER_BACKENDS}
        with _limit_etag_timeout():
            return Path(hub.snapshot_download(repository, revision=revision, **patterns))
    except InputError:
        raise
    except hub.errors.RevisionNotFoundError:
        raise InputError(f"{repository} has no revision {revision!r}. Name a branch, a tag or a commit.") from None
    except hub.errors.RepositoryNotFoundError:
        raise InputError(f"The Hub has no accessible model {repository}. Check the name, or log in.") from None
    except Exception as error:  # each release of the client has another HTTP library's errors
        status = f"is cached in {directory} without {', '.join(missing_files)}" if directory else "is not cached"
        raise ModelUnavailableError(
            f"{name} {status}, and could not be downloaded ({type(error).__name__}). "
            "Connect once to download it, or pass a directory that contains it."
        ) from None


def read_model_files(directory: Path) -> dict[str, bytes]:
    """Return the contents of the weights and plain data at any depth in `directory`, by relative path."""
    return {path: (directory / path).read_bytes() for path in _find_files(directory, ALLOWED_FILES)}


def _split_revision(name: str) -> tuple[str, str]:
    """Split "owner/model@revision" into the repository and the revision, which defaults to "main"."""
    from huggingface_hub.utils import validate_repo_id

    repository, separator, revision = name.partition("@")
    try:
        validate_repo_id(repository)
    except ValueError:
        raise InputError(f"{name!r} is neither a directory nor a name on the Hub, such as owner/model.") from None
    if separator and (not revision or "@" in revision):
        raise InputError(f"{name!r} must have one branch, tag or commit after its @, as in owner/model@main.")
    return repository, revision or "main"


def _inspect_cache(repository: str, revision: str, list_files: ListRequiredFiles) -> tuple[Path | None, list[str]]:
    """Return the cached snapshot, if any, and the files that it lacks and that the repository has or may have.

    Without a cached listing of the repository, a required file is missing unless the cache holds it or records that it
    does not exist.
    """
    import huggingface_hub as hub

    try:
        directory = Path(hub.snapshot_download(repository, revision=revision, allow_patterns=[], local_files_only=True))
    except OSError:
        return None, []
    try:
        paths = [file.path for file in hub.get_cached_repo_tree(repository, revision=revision)]
        missing_files = [path for path in _filter_paths(paths, ESSENTIAL_FILES) if not (directory / path).is_file()]
    except hub.errors.CachedRepoTreeNotFoundError:  # only snapshot_download caches the listing
        paths = list_files(directory)
        missing_files = [path for path in paths if not hub.try_to_load_from_cache(repository, path, revision=revision)]
    if not missing_files and not _find_files(directory, WEIGHT_FILES):
        missing_files = ["model.safetensors"]
    return directory, missing_files


@contextmanager
def _limit_etag_timeout() -> Iterator[None]:
    """Cap HF_HUB_ETAG_TIMEOUT, which overrides the `etag_timeout` argument of snapshot_download."""
    from huggingface_hub import constants

    with ETAG_TIMEOUT_LOCK, ExitStack() as stack:
        stack.callback(setattr, constants, "HF_HUB_ETAG_TIMEOUT", constants.HF_HUB_ETAG_TIMEOUT)
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_ETAG_TIMEOUT_SECONDS)
        yield


def _find_files(directory: Path, patterns: list[str]) -> list[str]:
    files = [path.relative_to(directory) for path in directory.rglob("*", recurse_symlinks=True) if path.is_file()]
    visible_files = [path for path in sorted(files) if not any(part.startswith(".") for part in path.parts)]
    return _filter_paths([path.as_posix() for path in visible_files], patterns)


def _filter_paths(paths: Iterable[str], patterns: list[str]) -> list[str]:
    from huggingface_hub.utils import filter_repo_objects

    return list(filter_repo_objects(paths, allow_patterns=patterns, ignore_patterns=OTHER_BACKENDS))
