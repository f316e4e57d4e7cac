"""Labeling rounds: when changed data starts a new round, and how the previous round warm-starts it."""

from dataclasses import replace

from slamtune.config.models import match_resolution
from slamtune.config.study import StudyConfig
from slamtune.data import Data, Preprocessor
from slamtune.search.continuity import check_continuity
from slamtune.storage.migrations import FORMAT_VERSION, MIN_RESUMABLE_VERSION
from slamtune.storage.record import interleave_learners
from slamtune.storage.store import FINISHED_STATES, StudyStore
from slamtune.terminal import print_message

WARM_START_TRIAL_COUNT = 8


def select_round(data: Data, store: StudyStore) -> StudyStore:
    """Return the round that `data` belongs to: `store`, which is the latest, or a new one.

    Raises:
        InputError: If `data` does not continue the last initialized round.
    """
    previous = store if store.load_config() else store.previous
    if previous is None:
        return store
    config = StudyConfig.from_store(previous)
    if previous is store and not _needs_new_round(data, config):
        return store
    changes = check_continuity(data, config)
    store = store.create_next_round() if previous is store else store
    print_message(
        f"Starting round {store.round}: {changes}. Round {previous.round} stays available, with the round option."
    )
    return store


def _needs_new_round(data: Data, config: StudyConfig) -> bool:
    """Return whether the round with `config` cannot resume on `data`.

    With an earlier format version, the same input may have been read into other columns, or its resized pixels may
    have been rounded differently.
    """
    expected = config.data["samples"], config.data["labels"], config.classes
    if config.version < MIN_RESUMABLE_VERSION or (len(data), data.label_digest, data.classes) != expected:
        return True
    if config.version == FORMAT_VERSION:
        return False
    if config.format.get("resizes", False) and data.digest != config.data["contents"]:
        return True
    return match_resolution(data, config.selected_models).preprocessor != Preprocessor.from_json(config.format)


def warm_start_config(config: StudyConfig, previous: StudyConfig, store: StudyStore) -> StudyConfig:
    """Return `config` warm-started from the previous round, which has the configuration `previous` and is in `store`.

    The fitted encoders are reused if the samples are unchanged. If the search space is unchanged, the new round
    repeats only the best trials, ranked by ensemble weight and then by score. An ensemble needs only one neural
    network, so the other networks rank last.
    """
    inputs = [(entry.data["contents"], entry.format, len(entry.classes)) for entry in (config, previous)]
    config = replace(config, messages=previous.messages, encoders=previous.encoders if inputs[0] == inputs[1] else {})
    finished = store.get_trials(FINISHED_STATES)
    scored = [(trial, record) for trial in finished if (record := store.get_record(trial)) and record.weights]
    if (config.space, config.algorithm) != (previous.space, previous.algorithm) or len(scored) < WARM_START_TRIAL_COUNT:
        return config
    saved = store.get_selection() or {}
    weights = dict(zip(saved["trials"], saved["weights"]["weights"], strict=True)) if saved.get("weights") else {}
    ranked = sorted(scored, key=lambda pair: (-weights.get(pair[0].number, 0), pair[1].best["score"]))
    extra_networks = [(trial, record) for trial, record in ranked if record.step and config.is_ensemble][1:]
    ranked = interleave_learners([pair for pair in ranked if pair not in extra_networks]) + extra_networks
    initial_params = [trial.params for trial, _ in ranked[:WARM_START_TRIAL_COUNT]]
    return replace(config, initial_trials=initial_params, n_trials=WARM_START_TRIAL_COUNT)
