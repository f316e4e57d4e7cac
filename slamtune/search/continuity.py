"""Checks that new data continues a study: it contains the study's samples, and still has their labels."""

from typing import NamedTuple

import numpy as np

from slamtune.checks import InputError
from slamtune.config.models import match_resolution
from slamtune.config.study import StudyConfig
from slamtune.data import Data, Preprocessor, TablePreprocessor
from slamtune.data.ids.digests import hash_samples
from slamtune.data.ids.labels import SKIP
from slamtune.data.preprocessor import format_list

MAX_LABELED_HASHES = 2000
MAX_UNLABELED_HASHES = 200
MAX_LOST_COUNT = 2  # a new round may lack this many labels, or MAX_LOST_FRACTION of them if that is more
MAX_LOST_FRACTION = 0.2
NEW_STUDY_HINT = "To start a separate study, pass another directory."


class SampleHashes(NamedTuple):
    """Hashes of a bounded, random subset of a round's samples, in JSON values.

    Attributes:
        labeled: The hashes of labeled samples.
        labels: The class index of each labeled sample.
        is_labeled_by_id: For each labeled sample, whether its label came from the `labels` option.
        unlabeled: The hashes of unlabeled samples.
    """

    labeled: list[int]
    labels: list[int]
    is_labeled_by_id: list[bool]
    unlabeled: list[int]

    @classmethod
    def from_data(cls, data: Data) -> SampleHashes:
        rng = np.random.default_rng(0)
        positions = rng.permutation(len(data.labeled))[:MAX_LABELED_HASHES]
        labeled_rows = data.labeled[positions]
        unlabeled_rows = rng.permutation(data.unlabeled)[:MAX_UNLABELED_HASHES]
        labeled, unlabeled = (
            hash_samples(data.preprocessor, (data.samples[row : row + 1] for row in rows)).tolist()
            for rows in (labeled_rows, unlabeled_rows)
        )
        is_labeled_by_id = np.isin(labeled_rows, [] if data.labeled_by_id is None else data.labeled_by_id)
        return cls(labeled, data.labels[positions].tolist(), is_labeled_by_id.tolist(), unlabeled)


def convert_data(data: Data, config: StudyConfig) -> Data:
    """Return `data` preprocessed like the study's data, whose column statistics or image size may differ.

    Tables with and without text are of different kinds, but one can be converted to the other.
    """
    expected = Preprocessor.from_json(config.format)
    resized = match_resolution(data, config.selected_models)
    are_tables = isinstance(resized.preprocessor, TablePreprocessor) and isinstance(expected, TablePreprocessor)
    if resized.preprocessor.kind != expected.kind and not are_tables:
        raise _make_other_data_error(f"it has {resized.preprocessor.kind}, and the study has {expected.kind}")
    try:
        return resized.with_preprocessor(expected)
    except InputError as error:
        raise _make_other_data_error(str(error).removesuffix(".")) from None


def check_same_samples(data: Data, config: StudyConfig) -> None:
    """Raise InputError unless `data`, from `convert_data`, has the study's labeled samples in the same order."""
    if config.sample_hashes:
        is_same = SampleHashes.from_data(data).labeled == config.sample_hashes["labeled"]
    else:
        is_same = data.digest == config.data["contents"]
    if not is_same:
        raise InputError(
            "The labeled samples of this data are not the study's, or are in another order. Pass the data and the "
            "labels that the study was tuned on, or tune on this data first."
        )


def check_continuity(data: Data, previous: StudyConfig) -> str:
    """Return a description of how `data` differs from the data of the round with the configuration `previous`.

    Raises:
        InputError: If `data` is a different dataset, or lacks too many of that round's labels.
    """
    converted = convert_data(data, previous)
    if previous.sample_hashes:
        _check_hashes(converted, previous, SampleHashes(**previous.sample_hashes))
    else:
        _check_counts(converted, previous)
    changes = [f"{len(data.labeled):,} labels (before: {previous.data['labeled']:,})"]
    changes.append(f"{len(data):,} samples (before: {previous.data['samples']:,})")
    for title, labels, others in (("new", data.classes, previous.classes), ("removed", previous.classes, data.classes)):
        if names := [repr(label) for label in labels if label not in others]:
            changes.append(f"{title} classes {format_list(names, 10)}")
    return ", ".join(changes)


def _check_hashes(data: Data, previous: StudyConfig, stored: SampleHashes) -> None:
    """Check that `data` has at least half of the labeled or the unlabeled `stored` samples, and their labels."""
    hashes = hash_samples(data.preprocessor, [data.samples])
    old_labeled = np.array(stored.labeled, np.uint64)
    overlaps = [np.isin(np.array(old, np.uint64), hashes).mean() for old in (stored.labeled, stored.unlabeled) if old]
    if max(overlaps) < 0.5:
        raise _make_other_data_error(f"it has only {overlaps[0]:.0%} of the study's labeled samples")

    is_skipped = np.isin(old_labeled, hashes[data.skipped])
    lost_count = int((~np.isin(old_labeled, hashes[data.labeled]) & ~is_skipped).sum())
    if data.labeled_by_id is None and any(stored.is_labeled_by_id):
        current = set(zip(hashes[data.labeled].tolist(), (data.classes[label] for label in data.labels), strict=True))
        old_pairs = zip(stored.labeled, (previous.classes[label] for label in stored.labels), strict=True)
        is_unchanged = np.array([pair in current for pair in old_pairs])
        if is_unchanged[stored.is_labeled_by_id].mean() < 0.5:
            raise InputError(
                "The study's last round had labels by ID, which this data lacks. Pass them again with the labels "
                f"option (--labels). {NEW_STUDY_HINT}"
            )
    _check_lost_labels(lost_count, len(old_labeled), f"{lost_count / max(len(old_labeled), 1):.0%} of the labels")


def _check_counts(data: Data, previous: StudyConfig) -> None:
    """Check classes and label counts only, because format versions 1 and 2 store no sample hashes."""
    if data.digest != previous.data["contents"] and not set(data.classes) & set(previous.classes):
        raise _make_other_data_error(f"it has other samples, and none of the classes {previous.classes}")
    label_count = previous.data["labeled"]
    lost_count = label_count - len(data.labeled) - len(data.skipped)
    _check_lost_labels(lost_count, label_count, f"{lost_count:,} of the {label_count:,} labels")


def _make_other_data_error(cause: str) -> InputError:
    return InputError(f"This is not the study's data: {cause}. Pass the data that it was tuned on. {NEW_STUDY_HINT}")


def _check_lost_labels(lost_count: int, label_count: int, amount: str) -> None:
    """Raise InputError if `lost_count` is too many of `label_count`. `amount` describes the loss in the message."""
    if lost_count > max(MAX_LOST_COUNT, MAX_LOST_FRACTION * label_count):
        raise InputError(
            f"This data lacks {amount} of the study's last round. Pass the complete labeling file with the labels "
            f"option (--labels); to withdraw a label, replace it with {SKIP}. {NEW_STUDY_HINT}"
        )
