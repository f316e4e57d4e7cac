"""Which subdirectories of an image directory become classes."""

from pathlib import Path

import pytest

from slamtune import Data, InputError
from slamtune.data.loaders.directory import scan_evaluation_directory
from tests.inputs import get_labels_by_id, write_images

PETS = ["cat/0.png", "cat/1.png", "dog/2.png", "dog/3.png"]


def prefix_paths(directory):
    return [f"{directory}/{path}" for path in PETS]


@pytest.mark.parametrize(
    ("labeled", "unlabeled", "unused", "note"),
    [
        (PETS, [], [], "as <class>/"),
        (PETS, ["unlabeled/a/4.png"], ["test/cat/5.png", "Valid/6.png"], "Excluded 2 images: Valid/, test/"),
        (prefix_paths("train"), ["unlabeled/4.png"], prefix_paths("test") + prefix_paths("val"), "test/, val/"),
        (prefix_paths("Train"), ["Train/unlabelled/4.png"], ["preview.png"], "as Train/<class>/"),
        (prefix_paths("labeled"), [], prefix_paths("test"), "Excluded: test/"),
        (["bus/0.png", "car/1.png", "train/2.png"], [], [], "as <class>/"),
        (["0/a.png", "1/b.png", "2000/c.png"], [], [], "as <class>/"),
    ],
)
def test_class_directories_give_labels(labeled, unlabeled, unused, note):
    data = Data.from_folder(write_images("photos", labeled + unlabeled + unused))
    assert get_labels_by_id(data) == {path: Path(path).parent.name for path in labeled}
    assert data.ids[data.unlabeled].tolist() == unlabeled
    assert note in data.describe()


@pytest.mark.parametrize(
    "paths",
    [
        ["a.png", "home/b.png", "trip/c.png"],
        ["trip/a.png", "trip/b.png"],
        ["2023/a.png", "2024-05-01 Rome/b.png", "misc/c.png"],
        ["DCIM/100APPLE/a.png", "DCIM/101APPLE/b.png"],
        ["100CANON/a.png", "101CANON/b.png"],
        ["phone/may/a.png", "tablet/june/b.png"],
        ["batch_1/a.png", "batch_2/b.png"],
        ["test/a.png", "train/b.png", "val/c.png"],
        ["extra/a.png", "test/b.png", "train/c.png"],
        [f"patient{index:02}/scan.png" for index in range(12)],
    ],
    ids=lambda paths: paths[0],
)
def test_other_directories_are_unlabeled(paths):
    data = Data.from_folder(write_images("photos", paths))
    assert (data.classes, data.ids.tolist()) == ([], paths)


def test_layout_option_overrides_inference():
    root = write_images("photos", ["2023/a.png", "2024/b.png", "c.png"])
    assert "set layout to 'classes'" in Data.from_folder(root).describe()
    data = Data.from_folder(root, layout="classes")
    assert (data.classes, data.ids[data.unlabeled].tolist()) == (["2023", "2024"], ["c.png"])
    flat = Data.from_folder(write_images("pets", [*PETS, "unlabeled/4.png"]), layout="flat")
    assert (flat.classes, len(flat)) == ([], 5)
    with pytest.raises(InputError, match="no subdirectory"):
        Data.from_folder("photos/2023", layout="classes")
    with pytest.raises(InputError, match="layout"):
        Data.from_folder(root, layout="class")


@pytest.mark.parametrize(
    "labels", [{"cat/0.png": "young", "dog/2.png": "old"}, {"cat/0.png": "cat", "dog/2.png": "dog"}, {}]
)
def test_labels_by_id_do_not_turn_directories_into_classes(labels):
    assert get_labels_by_id(Data.from_folder(write_images("photos", PETS), labels=labels)) == labels


def test_labels_by_id_correct_or_extend_class_directories():
    root = write_images("photos", PETS)
    assert Data.from_folder(root, labels={"cat/0.png": "dog"}).labels.tolist() == [1, 0, 1, 1]
    with pytest.raises(InputError, match="layout option"):
        Data.from_folder(root, labels={"cat/0.png": "dog", "cat/1.png": "cat"})
    write_images(root, ["unlabeled/4.png", "unlabeled/5.png"])
    assert Data.from_folder(root, labels={"unlabeled/4.png": "fox"}).labels.tolist() == [0, 0, 1, 1, 2]
    with pytest.raises(InputError, match="layout option"):
        Data.from_folder(root, labels={"unlabeled/4.png": "young", "unlabeled/5.png": "old"})


def test_evaluation_uses_the_held_out_split():
    root = Path(write_images("photos", [*prefix_paths("train"), *prefix_paths("val"), "test/9.png", "unlabeled/8.png"]))
    expected = ([root / path for path in prefix_paths("val")], ["cat", "cat", "dog", "dog"])
    assert scan_evaluation_directory(root) == scan_evaluation_directory(root / "val") == expected
    assert scan_evaluation_directory(Path(write_images("pets", [*PETS, "unlabeled/8.png"])))[1] == expected[1]
