"""A JSON mirror of a study in its directory, so that the directory loads without the storage object that it used.

A `JournalStorage` is unsuitable: it numbers trials in order of arrival, and a truncated last line corrupts its file.
"""

import json
from pathlib import Path
from typing import Any

from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from slamtune.storage.client import KEY_PREFIX, StudyClient
from slamtune.storage.database import create_study
from slamtune.storage.files import wrap_write_errors, write_atomically
from slamtune.storage.location import MIRROR_DIRECTORY, Location


def save_trial(directory: Path, trial: FrozenTrial, state: TrialState, value: float | None) -> None:
    """Write `trial` with its final `state` and `value`, which the storage does not have yet."""
    fields = {
        "state": state.name,
        "value": value,
        "params": trial.params,
        "distributions": {name: distribution_to_json(trial.distributions[name]) for name in trial.distributions},
        "intermediate_values": list(trial.intermediate_values.items()),
        "user_attrs": trial.user_attrs,
        "system_attrs": trial.system_attrs,
    }
    _write_json(directory / f"{trial.number}.json", fields)


def save_study(location: Location, client: StudyClient) -> None:
    """Write the study attributes that loading needs, if `location` has a mirror."""
    if directory := location.mirror_directory:
        attributes = client.get_system_attributes()
        required = {KEY_PREFIX + key: value for key, value in attributes.items() if key in ("outcome", "recipe")}
        _write_json(directory / "attributes.json", client.retry_call(lambda: client.study.user_attrs))
        _write_json(directory / "study.json", required)


def load_storage(location: Location) -> InMemoryStorage:
    """Load every round of the mirror. A trial without a file becomes a failed trial, to preserve the numbering."""
    assert location.directory is not None
    storage = InMemoryStorage()
    root = location.directory / MIRROR_DIRECTORY
    for directory in [root, *root.glob("round-*")]:
        study = create_study(storage, location.name if directory is root else directory.name)
        trials = {int(path.stem): _load_trial(path) for path in directory.glob("[0-9]*.json")}
        for number in range(max(trials, default=-1) + 1):
            study.add_trial(trials.get(number) or create_trial(state=TrialState.FAIL))
        for key, value in _read_json(directory / "attributes.json").items():
            study.set_user_attr(key, value)
        for key, value in _read_json(directory / "study.json").items():
            storage.set_study_system_attr(storage.get_study_id_from_name(study.study_name), key, value)
    return storage


def _load_trial(path: Path) -> FrozenTrial:
    fields = _read_json(path)
    fields["state"] = TrialState[fields["state"]]
    fields["distributions"] = {name: json_to_distribution(text) for name, text in fields["distributions"].items()}
    fields["intermediate_values"] = dict(fields["intermediate_values"])
    return create_trial(**fields)


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _write_json(path: Path, value: Any) -> None:
    with wrap_write_errors():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(value, default=str).encode())
