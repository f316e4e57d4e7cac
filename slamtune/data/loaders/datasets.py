"""The input of `Data.from_datasets`: a labeled and an unlabeled dataset, from torch or from Hugging Face."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torch.utils.data import IterableDataset, Subset

from slamtune.checks import InputError
from slamtune.data.preprocessor import as_array, format_list, get_sample, is_hugging_face
from slamtune.data.readers.frames import convert_to_frame
from slamtune.data.readers.header import ID_NAME
from slamtune.data.sources import allocate_temporary_array


class JoinedDatasets(Sequence):
    """The samples of a labeled torch Dataset, followed by those of an unlabeled one, whose labels are ignored.

    Attributes:
        labels: Each sample's label, or None.
        notes: Messages for `Data.describe`.
        has_pil_images: Whether the samples are PIL images, and not tensors or arrays.
    """

    def __init__(self, labeled: Any, unlabeled: Any) -> None:
        for dataset in (labeled, unlabeled):
            if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
                raise InputError(f"{type(dataset).__name__} has no length or no index. Pass a map-style Dataset.")
        pairs = [labeled[index] for index in range(len(labeled))]
        if not all(isinstance(pair, tuple | list) and len(pair) >= 2 for pair in pairs):
            raise InputError("The labeled Dataset must return (sample, label) pairs.")
        self._labeled = [pair[0] for pair in pairs]
        self._unlabeled = unlabeled
        self.labels = [label.item() if hasattr(label, "item") else label for _, label, *_ in pairs]
        self.labels += [None] * len(unlabeled)
        self.notes = _describe_class_names(labeled)
        self.has_pil_images = isinstance(self[0], Image.Image)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        if index < len(self._labeled):
            return self._labeled[index]
        return get_sample(self._unlabeled[index - len(self._labeled)])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def stack_samples(self) -> np.ndarray:
        """Return all samples as one array, which may be larger than memory."""
        first = as_array(self[0])
        stack = allocate_temporary_array((len(self), *first.shape), first.dtype)
        for row, sample in enumerate(map(as_array, self)):
            if (sample.shape, sample.dtype) != (first.shape, first.dtype):
                raise InputError(
                    f"Sample {row} is {sample.dtype} {sample.shape}, but the first is {first.dtype} {first.shape}. "
                    "Use the same fixed-size transform for both Datasets, or return PIL images."
                )
            stack[row] = sample
        return stack


def _describe_class_names(dataset: Any) -> list[str]:
    """Return a note with the class name of each label index, if `dataset` has them, as an ImageFolder does."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if not hasattr(dataset, "class_to_idx") or getattr(dataset, "target_transform", None):
        return []
    return ["Class names: " + format_list([f"{index} is {name!r}" for name, index in dataset.class_to_idx.items()])]


def join_splits(labeled: Any, unlabeled: Any) -> tuple[pd.DataFrame, dict[str, Any], list[str]]:
    """Concatenate two Hugging Face datasets, without the labels of `unlabeled`. Either may be an empty tuple.

    Returns:
        The table, the keyword arguments with which `Data.from_table` loads it, and messages for `Data.describe`.
        If there is only one feature column and it has strings, it is declared as text.
    """
    for split in (labeled, unlabeled):
        if not is_hugging_face(split) and not (isinstance(split, tuple | list) and not split):
            raise InputError(f"Cannot join a Hugging Face dataset and a {type(split).__name__}. Use one type for both.")
    frames = [convert_to_frame(split, []) for split in (labeled, unlabeled) if is_hugging_face(split)]
    label = _find_label_column(frames[0])
    if label is None and is_hugging_face(labeled):
        problem = f"Cannot infer which of the columns {list(frames[0].columns)} has the labels"
        raise InputError(f"{problem}. Rename it to 'label', or use from_table, which takes its name.")
    shared = [name for name in frames[0].columns if name != label and all(name in frame for frame in frames)]
    unshared = sorted({name for frame in frames for name in frame.columns} - {*shared, label})
    joined = pd.concat([frame[shared] for frame in frames], ignore_index=True)
    joined.attrs = frames[0].attrs
    features = [name for name in shared if not ID_NAME.fullmatch(name)]
    is_text = len(features) == 1 and pd.api.types.infer_dtype(joined[features[0]]) == "string"
    options: dict[str, Any] = {"text": features if is_text else []}
    if is_hugging_face(labeled):
        joined[label] = frames[0][label].astype(object)
        options |= {"label": label, "unlabeled": _choose_unlabeled_marker(frames[0][label])}
    notes = [f"Columns that only one of the datasets has are not used: {', '.join(unshared)}"] if unshared else []
    return joined, options, notes


def _choose_unlabeled_marker(labels: pd.Series) -> Any:
    """Return the `unlabeled` option. Hugging Face marks unlabeled rows with -1, unless the classes are -1 and 1."""
    values = set(labels.dropna()) if pd.api.types.is_numeric_dtype(labels) else set()
    if -1 not in values:
        return "auto"
    return None if values == {-1, 1} else -1


def _find_label_column(frame: pd.DataFrame) -> str | None:
    named = [name for name in frame.columns if name.casefold() in ("label", "labels")]
    candidates = named or list(frame.attrs.get("class_names", {}))
    return candidates[0] if len(candidates) == 1 else None
