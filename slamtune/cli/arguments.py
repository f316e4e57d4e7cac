"""How a command receives its options, and converts their text to arguments of the Python API."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import slamtune
from slamtune.checks import InputError

if TYPE_CHECKING:
    from slamtune.storage.store import StudyStore


def add_options[Command: Callable[..., None]](options: dict[str, Any]) -> Callable[[Command], Command]:
    """Return a decorator that adds `options` (annotated types by name) to a Typer command.

    The command receives them in its `**` parameter. An option that the user does not set is None.
    """

    def extend_signature(command: Command) -> Command:
        *declared, _ = inspect.signature(command).parameters.values()
        added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in options]
        command.__signature__ = inspect.Signature([*declared, *added])  # type: ignore[attr-defined]
        command.__annotations__ |= options
        return command

    return extend_signature


def select_options(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Return the options with these `names` that are not None, so that the API's defaults apply to the others."""
    return {name: options[name] for name in names if options[name] is not None}


def open_store(study: str | None, options: dict[str, Any]) -> StudyStore:
    """Open a study by directory or URL, with the command's `name`, `artifacts` and `round` options."""
    from slamtune.storage.location import Location
    from slamtune.storage.store import StudyStore

    location = Location.find(study, None, options["name"], options["artifacts"])
    return StudyStore.open(replace(location, round=options.get("round")))


def load_result(study: str | None, options: dict[str, Any]) -> slamtune.Result:
    """Load a study's result. Unlike `slamtune.load`, it needs the user's model function only once the model is used."""
    from slamtune.result import find_last_round_with_model

    store = open_store(study, options)
    store = store if options.get("round") else find_last_round_with_model(store)
    return slamtune.Result(store, model=import_object(options["model"]), device=options.get("device"))


def parse_algorithms(values: list[str] | None) -> str | list[str] | None:
    """Parse `--algorithm` into one name, a list of names, or None."""
    return _unwrap_single(_split_commas(values))


def parse_models(values: list[str] | None) -> Any:
    """Parse `--model` into one model, a list of models, or None. A `package:function` is imported."""
    from slamtune.encoders import is_encoder

    models = [import_object(name) if ":" in name and not is_encoder(name) else name for name in values or []]
    return _unwrap_single(models)


def import_object(name: str | None) -> Any:
    """Import a `package:function` or a module, also from the working directory. None gives None."""
    if name is None:
        return None
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {name!r}: {error}. Write a model function as package:function.") from None


def parse_augmentations(values: list[str] | None) -> dict[str, bool]:
    """Parse `--augment` into flags by name. The prefix `no_` disables an augmentation."""
    names = [name.replace("-", "_") for name in _split_commas(values)]
    return {name.removeprefix("no_"): not name.startswith("no_") for name in names}


def parse_search_space(entries: list[str] | None) -> dict[str, Any]:
    """Parse `--space` into a search space: a distribution or a list of choices for each hyperparameter."""
    return dict(map(_parse_space_entry, entries or []))


def _parse_space_entry(entry: str) -> tuple[str, Any]:
    from optuna.distributions import FloatDistribution

    name, _, text = entry.partition("=")
    try:
        if ":" in text:
            low, high = text.removesuffix(":log").split(":")
            return name, FloatDistribution(float(low), float(high), log=text.endswith(":log"))
        return name, [value if value[:1].isalpha() else _parse_number(value) for value in _split_commas([text])]
    except ValueError:
        raise InputError(f"Cannot read --space {entry}. Write NAME=VALUE, NAME=A,B,C or NAME=LOW:HIGH[:log].") from None


def _parse_number(text: str) -> int | float:
    return int(text) if text.isdigit() else float(text)


def _split_commas(values: list[str] | None) -> list[str]:
    return [item.strip() for value in values or [] for item in value.split(",")]


def _unwrap_single(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items or None
