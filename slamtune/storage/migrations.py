"""The versions of the stored format, and how older ones are read."""

from typing import Any

from slamtune.checks import InputError

FORMAT_VERSION = 3
MIN_RESUMABLE_VERSION = 2  # version 1 scored trials differently
RENAMED_KEYS = {
    "cross_fitted": "cross_validated",
    "blended": "is_ensemble",
    "own_model": "has_custom_model",
    "asked": "arguments",
    "searched": "selected_models",
    "notes": "messages",
    "opening": "initial_trials",
    "finished": "trial_count",
    "class_shares": "class_fractions",
    "guesses": "predictions",
    "far": "outlier_fraction",
    "sharpness": "logit_scale",
}
"""Version 2's keys of `StudyConfig`, `EnsembleSelection` and `EnsembleWeights`, and their current names."""


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"The study's format version is {version}, above {FORMAT_VERSION}. Upgrade slamtune.")


def migrate_keys(stored: dict[str, Any]) -> dict[str, Any]:
    return {RENAMED_KEYS.get(key, key): value for key, value in stored.items()}


def migrate_version_1_config(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the configuration in version 1's system attributes. It had one model a study, trained once."""
    old = attributes["recipe"]
    keys = ("version", "data", "classes", "format", "algorithm", "frozen", "augment", "space", "steps", "checkpoints")
    return {key: old[key] for key in (*keys, "score", "on_cpu")} | {
        "model": [old["model"]],
        "selected_models": [old["model"]],
        "has_custom_model": old["model_name"] is None,
        "encoders": {old["model"]: attributes["embedding"]} if old["frozen"] else {},
    }
