"""Reads and writes of one Optuna study's attributes and trials, retried during a database outage."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from slamtune.storage.database import retry_on_outage
from slamtune.storage.optuna_internals import get_storage, get_trial_id, notify_sampler
from slamtune.storage.record import TrialRecord

KEY_PREFIX = "slamtune:"  # of slamtune's system attributes, on studies and on trials
RECORD_KEY = f"{KEY_PREFIX}record"
OWNER_KEY = f"{KEY_PREFIX}owner"
NOTE_PREFIX = "dashboard:note_str:"
NOTE_VERSION_KEY = "dashboard:note_ver"


class StudyClient:
    """Access to the attributes and trials of `study`. Methods raise StorageError if an outage persists."""

    @retry_on_outage
    def __init__(self, study: optuna.Study) -> None:
        self.study = study
        self.storage = get_storage(study)
        self._id = self.storage.get_study_id_from_name(study.study_name)

    @retry_on_outage
    def retry_call[T](self, action: Callable[[], T]) -> T:
        """Return `action()`, which accesses the storage through Optuna and must be idempotent."""
        return action()

    @retry_on_outage
    def get_system_attributes(self, prefix: str = "") -> dict[str, Any]:
        """Return slamtune's study attributes whose keys start with `prefix`, by the remainder of the key."""
        attributes = self.storage.get_study_system_attrs(self._id)
        prefix = KEY_PREFIX + prefix
        return {key.removeprefix(prefix): value for key, value in attributes.items() if key.startswith(prefix)}

    @retry_on_outage
    def set_system_attribute(self, key: str, value: Any) -> None:
        self.storage.set_study_system_attr(self._id, KEY_PREFIX + key, value)

    @retry_on_outage
    def update_dashboard(self, update_note: Callable[[str], str], figures: dict[str, str]) -> None:
        """Replace optuna-dashboard's note with `update_note(note)`, and store `figures`: Plotly JSON by figure ID.

        This writes the dashboard's attributes directly, because its API needs many more writes. Optuna cannot delete
        an attribute, so the surplus chunks of a longer text become empty. Any change increments the note's version.
        """
        stored = self.storage.get_study_system_attrs(self._id)
        texts = {f"dashboard:plot_data:{figure_id}:": figure for figure_id, figure in figures.items()}
        chunk_count = sum(key.startswith(NOTE_PREFIX) for key in stored)
        texts[NOTE_PREFIX] = update_note("".join(stored[f"{NOTE_PREFIX}{index}"] for index in range(chunk_count)))
        chunks = {key: "" for key in stored if key.startswith(tuple(texts))} | _split_attributes(texts)
        if updates := {key: chunk for key, chunk in chunks.items() if stored.get(key) != chunk}:
            for key, value in (updates | {NOTE_VERSION_KEY: stored.get(NOTE_VERSION_KEY, 0) + 1}).items():
                self.storage.set_study_system_attr(self._id, key, value)

    @retry_on_outage
    def get_trials(self, states: Sequence[TrialState] | None = None) -> list[FrozenTrial]:
        """Return the trials in `states`, or all trials, ordered by number. They are not copies: do not modify them."""
        return self.study.get_trials(deepcopy=False, states=states)

    @retry_on_outage
    def reload_trial(self, trial: optuna.Trial) -> FrozenTrial:
        """Return `trial` as it is stored now, including the changes of other workers."""
        return self.storage.get_trial(get_trial_id(trial))

    @retry_on_outage
    def set_user_attributes(self, trial: optuna.Trial, attributes: dict[str, Any]) -> None:
        for key, value in attributes.items():
            trial.set_user_attr(key, value)

    @retry_on_outage
    def set_state(self, trial: optuna.Trial | FrozenTrial, state: TrialState) -> None:
        self.storage.set_trial_state_values(get_trial_id(trial), state)

    @retry_on_outage
    def finish_trial(self, trial: optuna.Trial, state: TrialState, value: float | None) -> None:
        """Finish `trial` unless it is finished. Unlike `Study.tell`, store `value` for a pruned trial too."""
        stored = self.reload_trial(trial)
        values = None if value is None else [value]
        notify_sampler(self.study, stored, state, values)
        if not stored.state.is_finished():
            self.storage.set_trial_state_values(get_trial_id(trial), state, values)

    @retry_on_outage
    def report_value(self, trial: optuna.Trial, step: int, value: float) -> None:
        """Store the intermediate value at `step`. Unlike `Trial.report`, overwrite an existing value."""
        self.storage.set_trial_intermediate_value(get_trial_id(trial), step, value)

    @staticmethod
    def get_record(trial: FrozenTrial) -> TrialRecord | None:
        """Return the record of `trial`, or None if it has none yet or slamtune did not run it."""
        return TrialRecord(**trial.system_attrs[RECORD_KEY]) if RECORD_KEY in trial.system_attrs else None

    @retry_on_outage
    def set_record(self, trial: optuna.Trial, record: TrialRecord) -> None:
        self.storage.set_trial_system_attr(get_trial_id(trial), RECORD_KEY, asdict(record))

    @staticmethod
    def get_owner(trial: FrozenTrial) -> dict[str, Any]:
        """Return the "id", "step" and "deaths" of the last `claim_trial`, or an empty dict if there was none."""
        return trial.system_attrs.get(OWNER_KEY, {})

    @retry_on_outage
    def claim_trial(self, trial: FrozenTrial, worker_id: str, step: int, death_count: int) -> optuna.Trial:
        """Assign `trial` to a worker, and return the `Trial` through which the worker runs it.

        Args:
            trial: A running trial.
            worker_id: The ID of the worker's heartbeat.
            step: The step from which the worker starts.
            death_count: The number of workers that died on this trial since it reached `step`.
        """
        owner: dict[str, Any] = {"id": worker_id, "step": step, "deaths": death_count}
        self.storage.set_trial_system_attr(get_trial_id(trial), OWNER_KEY, owner)
        return optuna.Trial(self.study, get_trial_id(trial))

    @staticmethod
    def get_fixed_params(trial: FrozenTrial) -> dict[str, Any]:
        """Return the hyperparameters with which `trial` was enqueued."""
        return trial.system_attrs.get("fixed_params", {})


def _split_attributes(texts: dict[str, str]) -> dict[str, str]:
    """Split `texts`, by key prefix, into numbered chunks whose JSON fits the 65,535 bytes of a MySQL text column."""
    chunks: dict[str, str] = {}
    for prefix, text in texts.items():
        size = 30_000 if text.isascii() else 5_000
        chunks |= {f"{prefix}{start // size}": text[start : start + size] for start in range(0, len(text), size)}
    return chunks
