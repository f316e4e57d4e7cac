"""The base class of preprocessors, and the input conversions that they share."""

import dataclasses
import math
import operator
import os
import sys
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from slamtune.checks import InputError

CHUNK_VALUES = 2**20
NON_RGB_MODES = ("P", "CMYK", "YCbCr")  # PIL modes whose pixel values are neither RGB nor gray levels
ARRAY_SUFFIXES = (".npy", ".npz")
ARROW_METHODS = ("to_arrow", "to_pylist")


class InputFile(NamedTuple):
    """The samples of a file or directory, their IDs, and the name of the ID column in the prediction output."""

    samples: Any
    id_name: str
    ids: Sequence[Any]


class Preprocessor(ABC):
    """The preprocessing that was fitted to one data set. Subclasses are dataclasses of JSON values.

    `transform` converts raw input to a compact stored form. `transpose_batch` and `scale_batch` convert a batch of
    that, as a NumPy array or a tensor, to the float32 model input. No preprocessor imports torch, because an export
    includes these modules.

    Attributes:
        tag: The name of the class in a stored study.
        kind: The type of the model input, which determines the augmentations and the default network.
        standardized: Whether the model inputs are already standardized.
    """

    _classes_by_tag: ClassVar[dict[str, type[Preprocessor]]] = {}
    tag: ClassVar[str]
    kind: ClassVar[str] = "features"
    standardized: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        Preprocessor._classes_by_tag[cls.tag] = cls

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one model input: (C, H, W), (channels, length) or (features,)."""

    @property
    def input_type(self) -> str:
        """What users pass: "table" for a table without text, and otherwise `kind`."""
        return "table" if self.tag == "table" else self.kind

    @property
    def feature_groups(self) -> list[int] | None:
        """The index of each feature's source column, or None if features and columns are one-to-one."""
        return None

    def load_file(self, path: Path, options: Mapping[str, Any]) -> InputFile:
        """Load a file or directory for prediction. `options` has any `Dialect` fields and "id" that were set."""
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.suffix.lower() not in ARRAY_SUFFIXES:
            return self._load_file(path, options)
        array = load_array(path, "x")
        return InputFile(array, "id", range(len(array) if array.ndim else 0))

    def _load_file(self, path: Path, options: Mapping[str, Any]) -> InputFile:
        raise InputError(f"This study was tuned on arrays. Pass an .npy or .npz file, not {path}.")

    def transform(self, x: Any) -> Iterator[np.ndarray]:
        """Validate the raw samples `x`, and yield them in the stored form, in chunks."""
        if isinstance(x, str | os.PathLike) and Path(x).suffix.lower() in ARRAY_SUFFIXES:
            x = self.load_file(Path(x).expanduser(), {}).samples
        if is_columnar(x):  # a streaming Hugging Face dataset is a torch Dataset too
            yield from self._transform(collect_lazy(x))
            return
        is_dataset = is_torch_instance(x, "utils.data.Dataset")
        if isinstance(x, Iterator) or is_torch_instance(x, "utils.data.IterableDataset"):
            x = [get_sample(item) if is_dataset else item for item in x]
        if not is_torch_instance(x, "utils.data.Dataset"):
            yield from self._transform(x)
            return
        for indices in batched(range(len(x)), get_batch_size(self.shape), strict=False):
            yield from self._transform([get_sample(x[index]) for index in indices])

    @abstractmethod
    def _transform(self, x: Any) -> Iterator[np.ndarray]: ...

    def transpose_batch(self, stored: Any) -> Any:
        """Return a view of a stored batch with its axes in the model's order."""
        return stored

    def scale_batch(self, values: Any) -> Any:
        """Return a float32 batch on the model's scale. `values` may be modified in place."""
        return values

    def get_bytes(self, stored: np.ndarray) -> Any:
        """Return the contents of stored samples as a bytes-like object, for hashing."""
        return np.ascontiguousarray(stored).data

    def to_json(self) -> dict[str, Any]:
        """Return the tag, under the key "kind", and the fields other than empty dicts."""
        fields = dataclasses.asdict(self)  # type: ignore[call-overload]
        return {"kind": self.tag, **{name: value for name, value in fields.items() if value != {}}}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Preprocessor:
        """Restore a preprocessor of any subclass from the result of `to_json`."""
        fields = dict(saved)
        return Preprocessor._classes_by_tag[fields.pop("kind")](**fields)


def is_torch_instance(value: Any, class_name: str) -> bool:
    """Return whether `value` is a `torch.<class_name>`, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, operator.attrgetter(class_name)(torch))


def is_hugging_face(value: Any) -> bool:
    """Return whether `value` is a Dataset or an IterableDataset of Hugging Face, without importing that library."""
    return hasattr(type(value), "cast_column") and hasattr(type(value), "to_pandas")


def is_columnar(value: Any) -> bool:
    """Return whether `value` is a table or a column of polars, Arrow or Hugging Face."""
    is_arrow = hasattr(type(value), "to_pandas") and any(hasattr(type(value), name) for name in ARROW_METHODS)
    return is_arrow or is_hugging_face(value) or hasattr(type(value), "collect_schema")


def is_foreign_column(value: Any) -> bool:
    """Return whether `value` is a single column of polars, Arrow or Hugging Face."""
    if is_columnar(value):
        return not any(hasattr(type(value), name) for name in ("collect_schema", "column_names"))
    return {"source", "column_name"} <= getattr(value, "__dict__", {}).keys()


def collect_lazy(value: Any) -> Any:
    """Return a polars LazyFrame as a DataFrame, and any other value unchanged."""
    return value.collect() if hasattr(type(value), "collect_schema") and hasattr(type(value), "collect") else value


def convert_to_pandas(value: Any) -> Any:
    """Return a table or a column of polars, Arrow or Hugging Face in pandas, and any other value unchanged."""
    return collect_lazy(value).to_pandas() if is_columnar(value) else value


def get_sample(item: Any) -> Any:
    """Return the sample in a Dataset's item, in which a label or other values may follow it."""
    return item[0] if isinstance(item, tuple | list) else item


def format_list(names: Sequence[str], max_count: int = 50) -> str:
    """Join the first `max_count` of `names` with commas, and append the number of omitted names."""
    omitted_count = len(names) - max_count
    return ", ".join(names[:max_count]) + (f", and {omitted_count:,} more" if omitted_count > 0 else "")


def get_batch_size(shape: tuple[int, ...]) -> int:
    """Return the inference batch size for samples of `shape`.

    A batch of small samples should fit in the CPU cache. Large samples go to large networks, where loading the
    weights costs as much as running 64 samples, so their batch size is 64 if memory allows.
    """
    size = math.prod(shape)
    return min(max(2**17 // size, min(64, 2**23 // size), 1), 2048)


def iterate_chunks(array: np.ndarray, chunk_size: int | None = None) -> Iterator[np.ndarray]:
    """Yield views of `chunk_size` rows, by default about `CHUNK_VALUES` values, so that a pass needs no full copy."""
    chunk_size = chunk_size or max(1, CHUNK_VALUES // max(1, math.prod(array.shape[1:])))
    for start in range(0, len(array), chunk_size):
        yield array[start : start + chunk_size]


def as_array(x: Any) -> np.ndarray:
    """Convert NumPy, torch or pandas input to a numeric array, without a copy if possible."""
    x = convert_to_pandas(x)
    if is_torch_instance(x, "Tensor"):
        x = (x.float() if str(x.dtype) == "torch.bfloat16" else x).numpy(force=True)
    elif hasattr(x, "toarray"):
        raise InputError("x is a sparse matrix. Pass x.toarray(), or reduce it first with TruncatedSVD.")
    elif np.ma.is_masked(x):
        raise InputError("x has masked values. Fill them, with x.filled(value).")
    elif isinstance(x, list | tuple):
        x = [sample.convert("RGB") if getattr(sample, "mode", None) in NON_RGB_MODES else sample for sample in x]
    try:
        array = np.asarray(x)
        casting: Any = "unsafe" if array.dtype == object else "safe"
        return array if array.dtype.kind in "buif" else array.astype(np.float32, casting=casting)
    except (TypeError, ValueError) as error:
        raise InputError(f"x must be an array of real numbers, all samples of one shape: {error}") from None


def load_array(path: Path, name: str, *, required: bool = True) -> Any:
    """Return the array `name` of an .npz file. An .npy file contains only "x"."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = {"x": loaded} if isinstance(loaded, np.ndarray) else loaded
        return arrays[name] if required else arrays.get(name)
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the array {name} from {path}: {error}. Use np.savez(file, x=x, y=y).") from None


def check_finite(array: np.ndarray) -> None:
    """Raise InputError, with the sample's index, for NaN, infinity or a value that overflows float32."""
    if array.dtype.kind != "f":
        return
    start = 0
    for chunk in iterate_chunks(array):
        is_finite = np.abs(chunk) <= np.finfo(np.float32).max
        if not is_finite.all():
            row = start + int(np.argwhere(~is_finite)[0, 0])
            raise InputError(f"x has NaN or infinite values, first in sample {row}. Fill or remove them.")
        start += len(chunk)
