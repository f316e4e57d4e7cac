"""The benchmark datasets, and their semi-supervised splits.

A dataset is read from the data directory if it is there, and is downloaded into it otherwise:

    mnist, fashion, cifar10, cifar100   NAME.npz with x_train, y_train, x_test, y_test; else torchvision
    cifar10                             or cifar10-jpeg.tar.xz, with train/<class>/*.jpg and test/<class>/*.jpg
    semi-aves                           semi-aves/{trainval,test}/<class>/*.jpg and semi-aves/{u_in,u_out}/*.jpg
    tables                              NAME.csv with a column "class"; else OpenML
"""

import functools
import io
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from sklearn import datasets

TORCHVISION_CLASSES = {"mnist": "MNIST", "fashion": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
OPENML_IDS = {"satellite": 182, "letter": 6, "dna": 40670, "vehicle": 54, "spambase": 44, "soybean": 42, "vote": 56}
OPENML_IDS |= {"segment": 36, "ionosphere": 59, "diabetes": 37, "breast-w": 15}
SKLEARN_LOADERS = {"cancer": datasets.load_breast_cancer, "pixels": datasets.load_digits}
SEMI_AVES_IMAGE_SIZE = (64, 64)

type LabeledArrays = tuple[np.ndarray, np.ndarray]


class Split(NamedTuple):
    """A training set and a test set.

    Attributes:
        y: The training labels, with -1 where the label is hidden or unknown.
        y_true: The training labels before any were hidden.
    """

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    y_true: np.ndarray | None = None


@functools.cache
def load_dataset(name: str, data_directory: Path) -> Split:
    """Return a dataset with all its labels. Tables are one-hot encoded, with 0 for missing values."""
    if name in TORCHVISION_CLASSES:
        return _load_images(name, data_directory)
    if name == "semi-aves":
        return _load_semi_aves(data_directory / name)
    if name == "digits":
        digits = datasets.load_digits()
        return _split_train_test(digits.images, digits.target)
    x, y = _load_table(name, data_directory)
    return _split_train_test(pd.get_dummies(x).fillna(0).to_numpy(np.float32), pd.factorize(y, sort=True)[0])


def hide_labels(
    dataset: Split, labels_per_class: int, seed: int, *, long_tail: bool = False, unseen_classes: bool = False
) -> Split:
    """Keep `labels_per_class` random labels of each class, and replace the others with -1.

    Args:
        long_tail: Subsample the training and test sets to an imbalance ratio of 10. With an even `seed` the labels
            stay balanced. With an odd one they follow the class frequencies, with the same total.
        unseen_classes: Leave 40% of the classes without labels and test samples. Their unlabeled samples remain.
    """
    rng = np.random.default_rng(seed)
    x, y_true, x_test, y_test = dataset[:4]
    classes = rng.permutation(np.unique(y_test))
    label_counts = np.full(len(classes), labels_per_class)
    if long_tail:
        frequencies = np.geomspace(1, 0.1, len(classes))
        x, y_true = _subsample_classes(x, y_true, classes, frequencies, rng)
        x_test, y_test = _subsample_classes(x_test, y_test, classes, frequencies, rng)
        if seed % 2:
            label_counts = np.maximum(1, np.round(frequencies / frequencies.mean() * labels_per_class)).astype(int)
    if unseen_classes:
        classes = classes[: max(2, round(0.6 * len(classes)))]
        is_seen = np.isin(y_test, classes)
        x_test = x_test[is_seen]
        y_test = y_test[is_seen]
    y = np.full(len(y_true), -1)
    for label, count in zip(classes, label_counts, strict=False):
        y[rng.permutation(np.flatnonzero(y_true == label))[:count]] = label
    return Split(x, y, x_test, y_test, y_true)


def _subsample_classes(
    x: np.ndarray, y: np.ndarray, classes: np.ndarray, frequencies: np.ndarray, rng: np.random.Generator
) -> LabeledArrays:
    """Return the largest random subset in which the sizes of `classes` are proportional to `frequencies`."""
    class_rows = [rng.permutation(np.flatnonzero(y == label)) for label in classes]
    pairs = list(zip(class_rows, frequencies, strict=True))
    max_class_size = min(len(rows) / frequency for rows, frequency in pairs)
    subset = np.sort(np.concatenate([rows[: round(max_class_size * frequency)] for rows, frequency in pairs]))
    return x[subset], y[subset]


def _split_train_test(x: np.ndarray, y: np.ndarray) -> Split:
    """Use a fixed random third of the samples as the test set."""
    test_rows, train_rows = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 3])
    return Split(x[train_rows], y[train_rows], x[test_rows], y[test_rows])


def _load_table(name: str, data_directory: Path) -> tuple[pd.DataFrame, pd.Series]:
    if name in SKLEARN_LOADERS:
        return SKLEARN_LOADERS[name](return_X_y=True, as_frame=True)
    path = data_directory / f"{name}.csv"
    if not path.exists():
        return datasets.fetch_openml(data_id=OPENML_IDS[name], data_home=data_directory, return_X_y=True)
    frame = pd.read_csv(path)
    return frame.drop(columns="class"), frame["class"]


def _load_images(name: str, data_directory: Path) -> Split:
    arrays_path = data_directory / f"{name}.npz"
    archive_path = data_directory / f"{name}-jpeg.tar.xz"
    if arrays_path.exists():
        arrays = np.load(arrays_path)
        subsets = [(arrays[f"x_{subset}"], arrays[f"y_{subset}"]) for subset in ("train", "test")]
    elif archive_path.exists():
        subsets = _read_image_archive(archive_path)
    else:
        import torchvision

        dataset_class = getattr(torchvision.datasets, TORCHVISION_CLASSES[name])
        downloads = [dataset_class(data_directory, train=is_train, download=True) for is_train in (True, False)]
        subsets = [(np.asarray(dataset.data), np.asarray(dataset.targets)) for dataset in downloads]
    (x, y), (x_test, y_test) = subsets
    return Split(x, y.astype(int), x_test, y_test.astype(int))


def _read_image_archive(path: Path) -> list[LabeledArrays]:
    """Return the training set and the test set of a tar archive of JPEG files."""
    samples: dict[str, list] = {"train": [], "test": []}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(".jpg"):
                subset, label, _ = member.name.split("/")[-3:]
                file = archive.extractfile(member)
                assert file is not None, f"{member.name} is not a regular file"
                image = Image.open(io.BytesIO(file.read()))
                samples[subset].append((np.asarray(image.convert("RGB")), label))
    return [_shuffle_images(*zip(*pairs, strict=True)) for pairs in samples.values()]


def _load_semi_aves(directory: Path) -> Split:
    def read_subset(subset: str) -> LabeledArrays:
        paths = sorted((directory / subset).rglob("*.jpg"))
        images = [np.asarray(Image.open(path).convert("RGB").resize(SEMI_AVES_IMAGE_SIZE)) for path in paths]
        return _shuffle_images(images, [path.parent.name for path in paths])

    labeled, labels = read_subset("trainval")
    unlabeled = np.concatenate([read_subset("u_in")[0], read_subset("u_out")[0]])
    y = np.concatenate([labels, np.full(len(unlabeled), -1)])
    return Split(np.concatenate([labeled, unlabeled]), y, *read_subset("test"))


def _shuffle_images(images: Sequence[np.ndarray], class_names: Sequence[str]) -> LabeledArrays:
    """Return the stacked images and their class indices, in a fixed random order."""
    order = np.random.default_rng(0).permutation(len(class_names))
    return np.stack(images)[order], np.unique(class_names, return_inverse=True)[1][order]
