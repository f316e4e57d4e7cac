"""`Data`: the labeled and unlabeled samples of a study, and its constructors."""

import hashlib
import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from slamtune.checks import InputError
from slamtune.data.ids.digests import compute_checksums
from slamtune.data.ids.entries import LabelOptions, locate_entries, read_entries
from slamtune.data.ids.index import SampleIndex
from slamtune.data.ids.labels import AppliedLabels, apply_labels
from slamtune.data.images.arrays import ImageSize
from slamtune.data.images.columns import list_images
from slamtune.data.images.decoding import ImageSource
from slamtune.data.images.loading import get_cache_key, load_images
from slamtune.data.labels import Label, encode_labels
from slamtune.data.loaders.arrays import load_arrays
from slamtune.data.loaders.datasets import JoinedDatasets, join_splits
from slamtune.data.loaders.directory import scan_directory
from slamtune.data.loaders.table import TrainingTable
from slamtune.data.preprocessor import Preprocessor, format_list, get_batch_size, is_hugging_face, iterate_chunks
from slamtune.data.readers.cells import get_cell_text
from slamtune.data.readers.frames import check_single_split
from slamtune.data.sources import Source, concatenate_parts
from slamtune.data.tables.files import Dialect
from slamtune.data.tables.fitting import TableOptions
from slamtune.data.tables.texts import TextPreprocessor, convert_to_text_series
from slamtune.data.tensors import compute_moments, prepare_inputs, sample_reference_rows

PathLike = str | os.PathLike[str]


class Data:
    """The labeled and unlabeled samples of a study. Create it with one of the `from_*` constructors.

    It may have no labels yet. Every constructor takes `labels`, which adds or corrects labels by sample ID. There, an
    empty label changes nothing, "(skip)" excludes a sample from active learning, and "NAME (new)" declares a class
    that would otherwise be rejected as a typo.

    Args:
        samples: All samples, in the stored form of `preprocessor`.
        preprocessor: The fitted preprocessing.
        classes: The sorted class labels.
        indices: Each sample's index in `classes`, or -1 if it is unlabeled. None if there are no labels.
        notes: Messages for `describe`.
        source: The raw input, which `with_preprocessor` transforms again.

    Attributes:
        samples: All samples, in their original dtype. For array input this is a view, not a copy.
        classes: The sorted class labels. A model's logit j is for `classes[j]`.
        labeled: The row indices of the labeled samples.
        labels: Their class indices, in `classes`.
        unlabeled: The row indices of the unlabeled samples. It may be empty.
        preprocessor: The fitted preprocessing, which prediction also applies.
        skipped: The row indices of the unlabeled samples that are marked "(skip)".
        labeled_by_id: The rows whose label the `labels` argument added or corrected; None if it was not given.
        notes: Messages on what was used, dropped or changed when the input was loaded.
        resize_note: A message with the size that image files were resized to; empty if none was resized.

    Raises:
        InputError: If `samples` and `indices` differ in length.

    Example:
        >>> import slamtune
        >>> data = slamtune.Data.from_arrays([[0.0], [1.0], [0.9]], ["low", "high", None])
        >>> data.classes, data.labeled.tolist(), data.labels.tolist(), data.unlabeled.tolist()
        (['high', 'low'], [0, 1], [1, 0], [2])
    """

    def __init__(
        self,
        samples: np.ndarray,
        preprocessor: Preprocessor,
        classes: list[Label],
        indices: np.ndarray | None,
        notes: Sequence[str] = (),
        source: Source | None = None,
    ) -> None:
        if indices is not None and len(samples) != len(indices):
            problem = f"x has {len(samples):,} samples but y has {len(indices):,} labels; their lengths must match"
            raise InputError(f"{problem}. Use -1 as the label of each unlabeled sample.")
        self.samples = samples
        self.preprocessor = preprocessor
        self.notes = list(notes)
        self.resize_note = ""
        self.skipped = np.empty(0, int)
        self.labeled_by_id: np.ndarray | None = None
        self._set_labels(classes, np.full(len(samples), -1) if indices is None else indices)
        self._index = SampleIndex(np.arange(len(samples)))
        self._source = source
        self._cells_source: Source | None = None
        self._reload_images: Callable[..., tuple[np.ndarray, Preprocessor, str]] | None = None

    @classmethod
    def from_arrays(
        cls,
        x: Any,
        y: Any = None,
        *,
        labels: Any = None,
        labels_encoding: str | None = None,
        kind: str | None = None,
        unlabeled: Any = "auto",
        image_size: ImageSize | None = None,
        channel_axis: int | None = None,
    ) -> Data:
        """Load images, signals or a feature matrix from NumPy, torch, pandas or polars.

        Args:
            x: The samples: (N, features), (N, H, W), (N, H, W, C) or (N, C, H, W); for signals, (N, channels, length)
                or (N, length). It is not copied, so do not modify it during a study.
            y: N strings or numbers, with -1, None or NaN for unlabeled samples. None if there are no labels.
            labels: Labels by sample index: a mapping, or a file or DataFrame with the columns id and label.
            labels_encoding: The encoding of the `labels` file, if it is not UTF-8.
            kind: "features", "images" or "signals". By default, 2 axes mean features, and 3 or 4 mean images.
            unlabeled: The value in `y` that marks unlabeled samples, instead of -1. None and NaN always do.
            image_size: The side length, or (height, width), to resize images to.
            channel_axis: 1 or -1. Required if the shape of `x` leaves the channel axis ambiguous.

        Returns:
            The data, with each sample's index as its ID.

        Raises:
            InputError: If `x` has an unsupported shape or non-finite values, a label or ID is invalid or ambiguous,
                or an option does not apply to `kind`.

        Example:
            >>> import numpy as np
            >>> import slamtune
            >>> slamtune.Data.from_arrays(np.eye(4), [0, 1, -1, -1], labels={2: 1})
            Data(3 labeled and 1 unlabeled samples, 2 classes, features of 4)
        """
        classes, indices = ([], None) if y is None else encode_labels(y, unlabeled)
        samples, preprocessor, source = load_arrays(x, kind, image_size, channel_axis)
        data = cls(samples, preprocessor, classes, indices, source=source)
        return data._apply_labels(labels, LabelOptions(unlabeled, encoding=labels_encoding))

    @classmethod
    def from_folder(
        cls,
        folder: PathLike,
        *,
        labels: Any = None,
        labels_encoding: str | None = None,
        layout: str = "auto",
        image_size: ImageSize | None = None,
    ) -> Data:
        """Load a directory of images: labeled ones in labeled/<class>/, and unlabeled ones below unlabeled/.

        Without labeled/, the classes are the subdirectories of train/ or of the directory itself, if they look like
        classes; test/, val/ and valid/ are then excluded. Otherwise every image is unlabeled.

        Args:
            folder: The root directory.
            labels: Labels by path: a mapping, or a file or DataFrame with the columns id and label.
            labels_encoding: The encoding of the `labels` file, if it is not UTF-8.
            layout: "classes" to use subdirectory names as classes, "flat" to ignore them, or "auto" to infer which.
            image_size: The side length, or (height, width), to decode images at. The default is their median size,
                downscaled to at most 64 pixels, or to the input size of a pretrained network if one is tuned.

        Returns:
            The data, with each image's path relative to `folder` as its ID.

        Raises:
            InputError: If `folder` has no images, an unreadable image or an ambiguous layout, or if a label or ID is
                invalid.

        Example:
            >>> from pathlib import Path
            >>> from PIL import Image
            >>> import slamtune
            >>> for name in ("labeled/cat", "labeled/dog", "unlabeled"):
            ...     Path("photos", name).mkdir(parents=True, exist_ok=True)
            ...     Image.new("RGB", (8, 8)).save(Path("photos", name, "0.png"))
            >>> slamtune.Data.from_folder("photos").classes
            ['cat', 'dog']
        """
        root = Path(folder).expanduser().resolve()
        label_options = LabelOptions(encoding=labels_encoding)
        entries = None if labels is None else read_entries(labels, label_options)
        files, y, notes = scan_directory(root, layout, entries)
        data = cls._from_images(files, y, image_size, notes, cache_key=root)
        paths = np.array([file.relative_to(root).as_posix() for file in files], object)
        data._index = SampleIndex(paths, directory=root)
        return data._apply_labels(labels, label_options)

    @classmethod
    def from_table(
        cls,
        table: Any,
        label: str | None = None,
        *,
        labels: Any = None,
        labels_encoding: str | None = None,
        id: str | None = None,
        unlabeled: Any = "auto",
        ignore: Sequence[str] = (),
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        images: str | None = None,
        image_size: ImageSize | None = None,
        case_sensitive: bool = False,
        decimal: str | None = None,
        date_order: str | None = None,
        encoding: str = "utf-8",
        sheet: str | int = 0,
    ) -> Data:
        """Load a table, and infer the type of each column. A row with an empty label is unlabeled.

        Args:
            table: A CSV, TSV, Excel, Parquet, JSON or JSON Lines file; a pandas or polars frame; a Hugging Face
                dataset; or a list of dicts.
            label: The name of the label column, if there is one.
            labels: Labels by ID: a mapping, or a file or DataFrame with the columns id and label.
            labels_encoding: The encoding of the `labels` file, if it is neither UTF-8 nor `encoding`.
            id: The name of the ID column. The default is a column that is named like an ID and is mostly unique.
            unlabeled: An additional label value that marks unlabeled rows, such as -1 or "?". None makes such values
                classes, and "auto" rejects them as ambiguous.
            ignore: Columns to exclude.
            categorical: Columns to treat as categorical, regardless of their inferred type.
            text: Columns to treat as free text, regardless of their inferred type.
            images: A column of image paths or encoded images, to train on instead of the other columns.
            image_size: The size to decode images at, as in `from_folder`.
            case_sensitive: Whether values that differ only in case are distinct. If False, they raise an error.
            decimal: The decimal separator, "." or ",", if the numbers are ambiguous.
            date_order: "dmy", "mdy" or "ymd", if the dates are ambiguous.
            encoding: The encoding of a text file.
            sheet: The name or index of the sheet of an Excel file.

        Returns:
            The data. Its `describe` method lists the columns that were used and dropped.

        Raises:
            InputError: If the table cannot be parsed, a named column is missing, no column is usable as a feature, or
                a value, label or ID is invalid or ambiguous.

        Example:
            >>> import pandas as pd
            >>> import slamtune
            >>> table = pd.DataFrame({"id": [7, 8, 9], "height": [0.3, 21.0, 18.5], "species": ["rose", "oak", None]})
            >>> data = slamtune.Data.from_table(table, label="species")
            >>> data.classes, data.ids[data.unlabeled].tolist()
            (['oak', 'rose'], [9])
        """
        dialect = Dialect(encoding, decimal, sheet, date_order)
        options = TableOptions(label, id, unlabeled, ignore, categorical, text, images, case_sensitive, dialect)
        parsed = TrainingTable(table, options)
        applied = None if labels is None else parsed.apply_labels(labels, labels_encoding)
        if parsed.image_column is None:
            samples, preprocessor, notes = parsed.fit_features(parsed.classes if applied is None else applied.classes)
            data = cls(samples, preprocessor, parsed.classes, parsed.indices, notes + parsed.notes, parsed.cells_source)
        else:
            files = list_images(parsed.columns[parsed.image_column], table)
            notes = [f"Images from the column {parsed.image_column}; no other is used", *parsed.notes]
            fields = {"column": parsed.image_column, "opening": dialect.open_options}
            data = cls._from_images(files, parsed.labels, image_size, notes, cache_key=get_cache_key(files), **fields)
        data._index = parsed.index
        data._cells_source = parsed.cells_source
        return data if applied is None else data._store_labels(applied)

    @classmethod
    def from_texts(
        cls,
        texts: Any,
        y: Any = None,
        *,
        labels: Any = None,
        labels_encoding: str | None = None,
        unlabeled: Any = "auto",
    ) -> Data:
        """Load texts, one per sample.

        Args:
            texts: A list, array or Series of strings. For a file or a table, use `from_table`.
            y: One string or number per text, with -1, None or NaN for unlabeled texts. None if there are no labels.
            labels: Labels by sample index: a mapping, or a file or DataFrame with the columns id and label.
            labels_encoding: The encoding of the `labels` file, if it is not UTF-8.
            unlabeled: The value in `y` that marks unlabeled samples, instead of -1. None and NaN always do.

        Returns:
            The data, with each text's index as its ID.

        Raises:
            InputError: If `texts` is not a sequence of strings, or a label or ID is invalid or ambiguous.

        Example:
            >>> import slamtune
            >>> texts = ["My card was declined", "Where is my parcel?", "It never came"]
            >>> slamtune.Data.from_texts(texts, ["billing", "delivery", None])
            Data(2 labeled and 1 unlabeled samples, 2 classes, texts)
        """
        preprocessor = TextPreprocessor([])
        series = convert_to_text_series(texts)
        classes, indices = ([], None) if y is None else encode_labels(y, unlabeled)
        data = cls(next(preprocessor.transform(series)), preprocessor, classes, indices, source=Source(series))
        return data._apply_labels(labels, LabelOptions(unlabeled, encoding=labels_encoding))

    @classmethod
    def from_datasets(
        cls,
        labeled: Any,
        unlabeled: Any = (),
        *,
        labels: Any = None,
        labels_encoding: str | None = None,
        kind: str | None = None,
        image_size: ImageSize | None = None,
        channel_axis: int | None = None,
    ) -> Data:
        """Load map-style torch Datasets of tensors, arrays or PIL images, or Hugging Face datasets.

        Samples are read once, so omit random transforms. Hugging Face datasets are concatenated and loaded by
        `from_table`, with the labels from the column "label" or from the only ClassLabel.

        Args:
            labeled: A dataset of (sample, label) pairs.
            unlabeled: A dataset of samples, or of tuples that start with one. Its labels are ignored.
            labels: Labels by ID: a mapping, or a file or DataFrame with the columns id and label.
            labels_encoding: The encoding of the `labels` file, if it is not UTF-8.
            kind: "features", "images" or "signals", as in `from_arrays`.
            image_size: The side length, or (height, width), to resize images to.
            channel_axis: 1 or -1, counting the batch axis, as in `from_arrays`.

        Returns:
            The data, with the samples of `labeled` first.

        Raises:
            InputError: If a torch Dataset is not map-style, its tensors differ in shape or dtype, a label or ID is
                invalid, or an option does not apply to the samples.

        Example:
            >>> import torch
            >>> from torch.utils.data import TensorDataset
            >>> import slamtune
            >>> labeled = TensorDataset(torch.rand(2, 5), torch.tensor([0, 1]))
            >>> slamtune.Data.from_datasets(labeled, TensorDataset(torch.rand(8, 5)))
            Data(2 labeled and 8 unlabeled samples, 2 classes, features of 5)
        """
        check_single_split(labeled)
        check_single_split(unlabeled)
        if is_hugging_face(labeled) or is_hugging_face(unlabeled):
            if kind not in (None, "images") or channel_axis is not None:
                raise InputError("kind and channel_axis do not apply to a Hugging Face dataset. Omit them.")
            frame, extra, notes = join_splits(labeled, unlabeled)
            data = cls.from_table(frame, labels=labels, labels_encoding=labels_encoding, image_size=image_size, **extra)
            data.notes += notes
            return data
        joined = JoinedDatasets(labeled, unlabeled)
        classes, indices = encode_labels(joined.labels, None)  # rejects invalid labels before the samples are read
        if not joined.has_pil_images:
            samples, preprocessor, source = load_arrays(joined.stack_samples(), kind, image_size, channel_axis)
            data = cls(samples, preprocessor, classes, indices, joined.notes, source)
        elif kind in (None, "images"):
            data = cls._from_images(joined, joined.labels, image_size, joined.notes, cache_key=None)
        else:
            raise InputError(f"kind={kind!r} does not apply to Datasets of PIL images. Omit kind.")
        return data._apply_labels(labels, LabelOptions(encoding=labels_encoding))

    @classmethod
    def _from_images(
        cls, images: Sequence[ImageSource], y: Any, size: ImageSize | None, notes: list[str], **options: Any
    ) -> Data:
        """Decode `images`. `options` are keyword arguments of `load_images`."""
        classes, indices = encode_labels(y, None)
        samples, preprocessor, resize_note = load_images(images, size, **options)
        data = cls(samples, preprocessor, classes, indices, notes, Source(images))
        data.resize_note = resize_note
        if resize_note and size is None:
            data._reload_images = partial(load_images, images, None, **options)
        return data

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        return self._format_heading(include_size=True)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the raw input when pickling: workers need only the samples."""
        return vars(self) | {"_source": None, "_cells_source": None}

    @property
    def ids(self) -> np.ndarray:
        """Each sample's ID: its path, its value in a table's ID column, or else a hash of its row.

        The samples of arrays, lists and torch Datasets have their index as their ID.
        """
        return self._index.ids

    def rows(self, ids: Sequence[Any]) -> np.ndarray:
        """Find the row indices of sample IDs.

        Args:
            ids: Sample IDs, as in the `ids` property.

        Returns:
            For each ID, the index of the first row that has it.

        Raises:
            InputError: If an ID is unknown, or different samples share it.
        """
        return np.array([rows[0] for rows in self._index.require_rows(list(map(get_cell_text, ids)))], int)

    def inputs(self, rows: np.ndarray) -> Any:
        """Return a batch of preprocessed samples, as a model receives them.

        Args:
            rows: Row indices, such as `labeled`.

        Returns:
            A float32 tensor, or `TextBatch` for text data.

        Example:
            >>> import slamtune
            >>> data = slamtune.Data.from_arrays([[0, 1], [2, 3], [4, 5]], [0, -1, 1])
            >>> data.inputs(data.labeled).tolist()
            [[0.0, 1.0], [4.0, 5.0]]
        """
        return prepare_inputs(self.preprocessor, self.samples[rows])

    def describe(self, *, include_size: bool = True) -> str:
        """Summarize the data: the classes, their label counts, and what was used, dropped or resized.

        Args:
            include_size: Whether to include the size of resized images, which depends on the model.

        Returns:
            The summary, as several lines of text.

        Example:
            >>> import slamtune
            >>> print(slamtune.Data.from_arrays([[0], [1], [2]], ["a", "b", None]).describe())
            Data(2 labeled and 1 unlabeled samples, 2 classes, features of 1)
            Labels: a (1), b (1)
        """
        counts = [f"{label} ({count})" for label, count in zip(self.classes, np.bincount(self.labels), strict=True)]
        lines = [self._format_heading(include_size=include_size), f"Labels: {format_list(counts) or 'none yet'}"]
        if not len(self.unlabeled):
            lines.append("Every sample is labeled, so training is supervised.")
        lines += self.notes
        if include_size and self.resize_note:
            lines.append(self.resize_note)
        return "\n".join(lines)

    def _format_heading(self, *, include_size: bool) -> str:
        has_shape = self.preprocessor.kind != "texts" and (include_size or not self.resize_note)
        shape = f" of {' x '.join(map(str, self.preprocessor.shape))}" if has_shape else ""
        counts = f"{len(self.labeled):,} labeled and {len(self.unlabeled):,} unlabeled samples"
        return f"Data({counts}, {len(self.classes)} classes, {self.preprocessor.input_type}{shape})"

    def check_labeled(self) -> None:
        """Check that the labels have at least two classes.

        Raises:
            InputError: If they have fewer.
        """
        if len(self.classes) < 2:
            problem = f"The labels have only one class, {self.classes[0]!r}" if self.classes else "There are no labels"
            directory = self._index.directory
            alternative = f", or put images in {directory / 'labeled'}/<class>/" if directory else ""
            raise InputError(
                f"{problem}. Label samples of at least two classes: select samples with to-label and pass their labels "
                f"with the labels option{alternative}."
            )

    def check_trainable(self) -> None:
        """Check that a classifier can be trained on the labeled samples.

        Raises:
            InputError: If there are fewer than two classes, or all labeled samples are identical.
        """
        self.check_labeled()
        first = self.samples[self.labeled[0]]
        batches = iterate_chunks(self.labeled, get_batch_size(first.shape))
        if all((self.samples[rows] == first).all() for rows in batches):
            raise InputError("The labeled samples are all alike, with identical values. Check how they were saved.")

    def with_resolution(self, side: int) -> Data:
        """Decode images that were downscaled to the default size again, at another resolution.

        Args:
            side: The maximum length of the longer side, in pixels. If the files differ in size, each side is rounded
                to a multiple of 16, so that adding files rarely changes the size.

        Returns:
            The data at that resolution; `self` if no image was resized, or `image_size` was given.
        """
        if self._reload_images is None:
            return self
        samples, preprocessor, note = self._reload_images(max_side=side)
        data = self._replace_samples(samples, preprocessor)
        data.resize_note = note
        return data

    def with_preprocessor(self, preprocessor: Preprocessor) -> Data:
        """Transform the raw input again with another preprocessor, such as that of a stored study.

        Args:
            preprocessor: A fitted preprocessor.

        Returns:
            The same samples and labels in its stored form; `self` if it equals the current preprocessor.

        Raises:
            InputError: If the raw input is unavailable, has changed, or is incompatible with `preprocessor`.
        """
        if preprocessor == self.preprocessor:
            return self
        if self._source is None:
            raise InputError("This copy of the data no longer has its input. Load the data again.")
        samples = concatenate_parts(preprocessor.transform(self._source.load_input()), len(self))
        return self._replace_samples(samples, preprocessor)

    def _replace_samples(self, samples: np.ndarray, preprocessor: Preprocessor) -> Data:
        data = Data(samples, preprocessor, self.classes, self._indices, self.notes, self._source)
        for name in ("skipped", "labeled_by_id", "_index", "_cells_source"):
            setattr(data, name, getattr(self, name))
        return data

    def load_cells(self) -> pd.DataFrame | None:
        """Load the cells that a labeling file shows for each sample.

        Returns:
            A table's columns, a "checksum" column for array input, or None for other input.

        Raises:
            InputError: If the table file has changed since it was read.
        """
        if self._cells_source is not None:
            return self._cells_source.load_input()
        if self._source is not None and isinstance(self._source.samples, np.ndarray):
            return pd.DataFrame({"checksum": compute_checksums(self._source.samples)})
        return None

    def locate_entries(self, entries: pd.DataFrame, cells: pd.DataFrame | None) -> np.ndarray:
        """Find the sample that each entry of a labeling file refers to.

        Args:
            entries: The rows of the labeling file.
            cells: The result of `load_cells`.

        Returns:
            For each entry, the index of the first matching row.

        Raises:
            InputError: If an entry matches no sample, or several different samples.
        """
        return np.array([rows[0] for rows in locate_entries(entries, self._index, cells).rows], int)

    def _set_labels(self, classes: list[Label], indices: np.ndarray) -> None:
        self._indices = indices
        self.classes = classes
        self.labeled = np.flatnonzero(indices >= 0)
        self.unlabeled = np.flatnonzero(indices < 0)
        self.labels = indices[self.labeled]

    def _apply_labels(self, labels: Any, options: LabelOptions) -> Data:
        """Apply a constructor's `labels` argument in place, and return `self`."""
        if labels is None:
            return self
        entries = read_entries(labels, options)
        cells = self.load_cells() if "checksum" in entries else None
        return self._store_labels(apply_labels(entries, options, self.classes, self._indices, self._index, cells))

    def _store_labels(self, applied: AppliedLabels) -> Data:
        self._set_labels(applied.classes, applied.indices)
        self.labeled_by_id = applied.changed_rows
        self.skipped = applied.skipped_rows
        self.notes += applied.notes
        return self

    def sample_reference_inputs(self) -> Tensor:
        """Draw a fixed random subset of bounded size that represents the data's distribution.

        Returns:
            The subset, as model inputs.
        """
        min_count = min(64, get_batch_size(self.preprocessor.shape))
        return self.inputs(sample_reference_rows(len(self), self.preprocessor.shape, min_count))

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of each channel or feature. A constant one has a deviation of 0."""
        return compute_moments(self.preprocessor, self.samples)

    @property
    def scaling(self) -> tuple[Tensor, Tensor]:
        """The offset and divisor that standardize each channel or feature."""
        mean, std = self.moments
        return mean, torch.ones_like(std) if self.preprocessor.standardized else std

    @cached_property
    def digest(self) -> str:
        """A hash of the samples."""
        digest = hashlib.sha256()
        for chunk in iterate_chunks(self.samples):
            digest.update(self.preprocessor.get_bytes(chunk))
        return digest.hexdigest()[:16]

    @property
    def label_digest(self) -> str:
        """A hash of the labeled rows and their class indices."""
        return hashlib.sha256(np.stack([self.labeled, self.labels]).astype("<i8").tobytes()).hexdigest()[:16]
