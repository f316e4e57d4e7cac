"""The layout of an image directory: which subdirectories are classes, unlabeled images, or held-out splits."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from slamtune.checks import InputError, check_name
from slamtune.data.ids.matching import format_cell
from slamtune.data.images.paths import describe_skipped_files, list_entries, list_image_files
from slamtune.data.preprocessor import format_list
from slamtune.data.tables.spreadsheets import unescape_cell
from slamtune.terminal import print_message

LAYOUTS = ("auto", "classes", "flat")
TRAINING_NAMES = ("train", "training")
HELD_OUT_NAMES = ("test", "testing", "val", "valid", "validation")  # in the order that evaluation prefers
NOT_A_CLASS = re.compile(
    r"(19|20)\d\d([-_. ].*|[01]\d([0-3]\d([-_ ].*)?)?)?|\d\d?[-_.]\d\d?[-_.]\d{2,4}.*|.*[-_ ](19|20)\d\d"  # dates
    r"|DCIM|[1-9]\d\d[A-Z_][A-Z0-9_]{4}"  # a camera's directories, such as 100APPLE
    r"|(?i:(batch|part|shard|chunk|day|session|images?|imgs?|photos?)[-_ ]?\d+|images|imgs|photos|masks|thumbnails)"
)
MAX_SINGLETON_COUNT = 10  # more directories than this, with one image each, are samples and not classes
Groups = dict[Path, list[Path]]  # the images below each subdirectory
DirectoryScan = tuple[list[Path], list[str | None], list[str]]  # the images, their labels, and notes


def scan_directory(root: Path, layout: str, entries: pd.DataFrame | None) -> DirectoryScan:
    """Return the images to train on, the labeled ones first. `entries` are the labels by ID, if any were given."""
    check_name("layout", layout, LAYOUTS)
    if not root.is_dir():
        raise InputError(f"{root} is not a directory.")
    labeled_directory = None if layout == "flat" else _find_subdirectory(root, ["labeled"])
    unlabeled_directory = None if layout == "flat" else _find_subdirectory(root, ["unlabeled"])
    if labeled_directory is not None:
        return _scan_labeled(root, labeled_directory, unlabeled_directory)
    images, skipped = list_image_files(root)
    if not images:
        raise InputError(f"{root} contains no images.")
    notes = []
    if layout != "flat":
        parent = _find_class_parent(root, images)
        groups = _group_by_class(parent, images)
        has_unlabeled = unlabeled_directory is not None or _find_subdirectory(parent, ["unlabeled"]) is not None
        if layout == "classes" and not groups:
            raise InputError(f"{parent} has no subdirectory with images, so there is no class for layout='classes'.")
        reason = None if layout == "classes" else _rule_out_classes(root, parent, images, groups, has_unlabeled)
        if layout == "auto" and reason is None and entries is not None:
            reason = _find_label_conflict(groups, entries, has_unlabeled)
        if reason is None:
            return _scan_classes(root, parent, groups, images, skipped)
        if groups and unlabeled_directory is None:
            notes.append(f"Directory names are not classes here: {reason}. If they are, set layout to 'classes'.")
    if unlabeled_directory is not None:
        used = _select_below(images, unlabeled_directory)
        if not used:
            raise InputError(f"{unlabeled_directory} has no images. To use all of {root}, set layout to 'flat'.")
        notes += _describe_unused(root, images, used)
        images = used
        skipped = _select_below(skipped, unlabeled_directory)
    return images, [None] * len(images), notes + describe_skipped_files(skipped)


def scan_evaluation_directory(root: Path) -> tuple[list[Path], list[str]]:
    """Return the images and labels in <class>/ below root/labeled, a held-out split, root/train, or else root."""
    parent = _find_subdirectory(root, ["labeled"])
    images = list_image_files(parent or root)[0]
    if parent is not None:
        groups = _group_by_subdirectory(parent, images)
    else:
        splits = filter(None, (_find_subdirectory(root, [name]) for name in HELD_OUT_NAMES))
        parent = next((split for split in splits if _group_by_class(split, images)), _find_class_parent(root, images))
        groups = _group_by_class(parent, images)
        if parent != root:
            print_message(f"Evaluating on {parent}.")
        for note in _describe_unused(root, images, _list_labeled(groups)[0]) if groups else []:
            print_message(note)
    if not groups or any(path.parent == parent for path in images):
        raise InputError(f"{parent} must contain an image directory for each class, and no images outside them.")
    return _list_labeled(groups)


def _scan_labeled(root: Path, labeled_directory: Path, unlabeled_directory: Path | None) -> DirectoryScan:
    labeled, skipped = list_image_files(labeled_directory)
    unlabeled, unlabeled_skipped = list_image_files(unlabeled_directory) if unlabeled_directory else ([], [])
    others = [Path(entry) for entry in list_entries(root) if entry.is_dir()]
    others = sorted(path for path in others if path not in (labeled_directory, unlabeled_directory))
    if unlabeled_directory is None:
        excluded = [labeled_directory, *(path for path in others if path.name.lower() in HELD_OUT_NAMES)]
        outside = [path for path in list_image_files(root)[0] if not any(map(path.is_relative_to, excluded))]
        if outside:
            raise InputError(
                f"{root} has no directory named unlabeled, but has images outside labeled, such as {outside[0]}. "
                f"Move them to {root / 'unlabeled'}, or leave that directory empty to train without them."
            )
    if not labeled and not unlabeled:
        raise InputError(f"{root} contains no images in labeled or unlabeled.")
    unassigned = [path for path in labeled if path.parent == labeled_directory]
    if unassigned:
        raise InputError(f"{unassigned[0]} has no class. Move it to a class directory, or to {root / 'unlabeled'}.")
    groups = _group_by_subdirectory(labeled_directory, labeled)
    empty = {Path(entry) for entry in list_entries(labeled_directory) if entry.is_dir()} - groups.keys()
    if empty:
        raise InputError(f"The class directory {min(empty)} has no images. Add some, or remove it.")
    files, labels = _list_labeled(groups)
    notes = [f"Excluded: {format_list([f'{path.name}/' for path in others], 10)}"] if others else []
    notes += describe_skipped_files(skipped + unlabeled_skipped)
    return files + unlabeled, [*labels, *[None] * len(unlabeled)], notes


def _scan_classes(root: Path, parent: Path, groups: Groups, images: list[Path], skipped: list[Path]) -> DirectoryScan:
    labeled, labels = _list_labeled(groups)
    directories = [_find_subdirectory(base, ["unlabeled"]) for base in dict.fromkeys([root, parent])]
    unlabeled = [path for directory in filter(None, directories) for path in _select_below(images, directory)]
    unlabeled += [path for path in images if path.parent == parent]
    pattern = (parent / "<class>").relative_to(root).as_posix()
    notes = [f"Classes from the directory names, as {pattern}/. If they are not classes, set layout to 'flat'."]
    notes += _describe_unused(root, images, labeled + unlabeled) + describe_skipped_files(skipped)
    return labeled + unlabeled, [*labels, *[None] * len(unlabeled)], notes


def _find_class_parent(root: Path, images: list[Path]) -> Path:
    """Return root/train if it is a split, and else `root`. Next to bus/ and car/, a train/ of images is a class."""
    directory = _find_subdirectory(root, TRAINING_NAMES)
    if directory is None:
        return root
    below = _select_below(images, directory)
    is_alone = _group_by_class(root, images).keys() == {directory}
    has_held_out = any(entry.name.lower() in HELD_OUT_NAMES for entry in list_entries(root))
    is_nested = any(path.parent != directory for path in below)
    return directory if is_nested or (below and (is_alone or has_held_out)) else root


def _rule_out_classes(root: Path, parent: Path, images: list[Path], groups: Groups, has_unlabeled: bool) -> str | None:
    """Return why the subdirectories of `parent` do not look like classes, or None if they do."""
    if len(groups) < (1 if has_unlabeled and parent != root else 2):
        return "there are fewer than two"
    unlikely = [path.name for path in groups if NOT_A_CLASS.fullmatch(path.name)]
    if 2 * len(unlikely) >= len(groups):
        return f"{unlikely[0]!r} looks like a date, a batch or a camera's directory"
    if has_unlabeled:
        return None
    unassigned = next((path for path in images if path.parent == parent), None)
    if unassigned is not None:
        return f"{unassigned.name} is in none of them"
    if parent == root and not all(any(file.parent == path for file in files) for path, files in groups.items()):
        return "some have images only in nested subdirectories"
    if len(groups) > MAX_SINGLETON_COUNT and all(len(files) == 1 for files in groups.values()):
        return "each contains one image"
    return None


def _find_label_conflict(groups: Groups, entries: pd.DataFrame, has_unlabeled: bool) -> str | None:
    """Return why the labels by ID rule out the directories as classes, or None if they extend or correct those.

    Raises:
        InputError: If the labels are consistent with both layouts.
    """
    names = {_normalize_name(path.name) for path in groups}
    given_labels = [_normalize_name(format_cell(unescape_cell(label))) for label in entries["label"]]
    all_pairs = zip(map(format_cell, entries["id"]), given_labels, strict=True)
    pairs = [(key, label) for key, label in all_pairs if label and not label.endswith(("(skip)", "(new)"))]
    labels = {label for _, label in pairs}
    if has_unlabeled:
        if labels & names or len(labels) < 2:
            return None
    else:
        is_in_own_directory = [label in map(_normalize_name, re.split(r"[/\\]", key)[:-1]) for key, label in pairs]
        if not labels & names or all(is_in_own_directory):
            return "the labels come by ID"
        if labels <= names and not any(is_in_own_directory):
            return None
    raise InputError(
        f"The directories {format_list(sorted(path.name for path in groups), 5)} could be classes, or the labels by ID "
        f"({format_list(sorted(labels), 5)}) could be the only labels. Set the layout option to 'classes' or to 'flat'."
    )


def _group_by_class(parent: Path, images: list[Path]) -> Groups:
    groups = _group_by_subdirectory(parent, images)
    reserved = ("unlabeled", *HELD_OUT_NAMES)
    return {path: files for path, files in groups.items() if _normalize_role(path.name) not in reserved}


def _group_by_subdirectory(parent: Path, images: list[Path]) -> Groups:
    depth = len(parent.parts)
    groups: dict[str, list[Path]] = {}
    for path in _select_below(images, parent):
        if len(path.parts) > depth + 1:
            groups.setdefault(path.parts[depth], []).append(path)
    return {parent / name: files for name, files in groups.items()}


def _select_below(paths: list[Path], directory: Path) -> list[Path]:
    parts = directory.parts
    return [path for path in paths if path.parts[: len(parts)] == parts]


def _list_labeled(groups: Groups) -> tuple[list[Path], list[str]]:
    files = [file for files in groups.values() for file in files]
    return files, [unicodedata.normalize("NFC", path.name) for path, files in groups.items() for _ in files]


def _find_subdirectory(root: Path, names: Collection[str]) -> Path | None:
    found = [Path(entry) for entry in list_entries(root) if entry.is_dir() and _normalize_role(entry.name) in names]
    if len(found) > 1:
        raise InputError(f"Both {found[0]} and {found[1]} could contain the {min(names)} images. Merge them.")
    return found[0] if found else None


def _describe_unused(root: Path, images: list[Path], used: list[Path]) -> list[str]:
    unused = sorted(set(images) - set(used))
    names = dict.fromkeys(path.parts[len(root.parts)] + ("" if path.parent == root else "/") for path in unused)
    return [f"Excluded {len(unused):,} images: {format_list(list(names), 10)}"] if unused else []


def _normalize_role(name: str) -> str:
    """Return the form in which a directory name is compared with reserved names, such as "unlabeled"."""
    return name.lower().replace("labelled", "labeled")


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
