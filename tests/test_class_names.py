"""Typos and placeholders do not become classes; new classes do."""

import pandas as pd
import pytest

import slamtune
from slamtune import Data, InputError

FLOWERS = ["rose", "tulip"] * 3


def build_table(labels):
    sizes = [row * row for row in range(20)]
    return pd.DataFrame({"id": range(20), "size": sizes, "kind": [*labels, *[None] * (20 - len(labels))]})


def label_by_id(known, added, **options):
    return Data.from_table(build_table(known), "kind", labels=dict(enumerate(added, len(known))), **options)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        *[(typo, "class 'tulip'") for typo in ["tulips", "tulpi", "tuip", "tullip", "tulop", "tulip,", "tulip?"]],
        *[(marker, "not look like a class") for marker in ["NA", "n/a", "null", "-", "?", "unknown", "nan"]],
        *[(error, "spreadsheet's error") for error in ["#NAME?", "#REF!", "#WERT!", "#DIV/0!", "Err:510"]],
    ],
)
def test_typo_or_placeholder_is_rejected_in_every_label_source(entry, message):
    with pytest.raises(InputError, match=message):
        label_by_id(FLOWERS, [entry])
    with pytest.raises(InputError, match=message):
        label_by_id([], [*FLOWERS, entry])
    with pytest.raises(InputError, match=message):
        Data.from_table(build_table([*FLOWERS, entry]), "kind")


@pytest.mark.parametrize(
    ("known", "added"),
    [
        (FLOWERS, ["daisy"]),
        (FLOWERS, ["rosemary"]),
        (["cat", "dog"] * 2, ["car"]),
        (["class_1", "class_2"] * 2, ["class_3"]),
        (["ab1cd", "ab2cd"] * 2, ["ab3cd"]),
        (["type a", "type b"] * 2, ["type c"]),
        (["male", "child"] * 2, ["female"]),
        (["C", "Go"] * 2, ["C++"]),
        (["AA", "BB"] * 2, ["AAA"]),
        (["EU", "SA"] * 2, ["NA"]),
        (["+", "+"], ["-"]),
        (["phone (used)", "case"] * 2, ["phone (new)"]),
        (["shirt", "coat"] * 3, ["skirt"] * 3),
        (["mild", "severe"] * 3, ["none"] * 3),
    ],
)
def test_new_class_is_accepted(known, added):
    expected = sorted({*known, *added})
    assert label_by_id(known, added).classes == label_by_id([], [*known, *added]).classes == expected
    assert Data.from_table(build_table([*known, *added]), "kind").classes == expected
    assert f"New classes: {added[0]}" in label_by_id(known, added).describe()


@pytest.mark.parametrize(
    ("name", "typos"),
    [("maintenance", ["maintainance"]), ("delivery", ["deliv3ry"]), ("thé", ["the"]), ("billing", ["biling"] * 4)],
)
def test_other_typos_are_rejected(name, typos):
    with pytest.raises(InputError, match=f"typo for the class '{name}'"):
        label_by_id([name, "other"], typos)


def test_fraction_does_not_join_integer_classes():
    with pytest.raises(InputError, match=r"'1\.5'"):
        label_by_id([0, 1], ["1.5"])


def test_rejected_name_can_be_declared_a_class():
    assert label_by_id(FLOWERS, ["tulips (new)", "tulips", "NA (NEW)"]).classes == ["NA", "rose", "tulip", "tulips"]
    assert len(Data.from_table(build_table([*FLOWERS, "tulips"]), "kind", case_sensitive=True).classes) == 3
    assert len(Data.from_table(build_table([*FLOWERS, "NA"]), "kind", unlabeled=None).classes) == 3


@pytest.mark.parametrize(
    ("known", "entry"),
    [(["0.50", "0.25"], "0.5"), (["0.50", "x"], "0,5"), (["50%", "x"], "0.5"), (["1e3", "x"], "1.00E+03")],
)
def test_number_reformatted_by_a_spreadsheet_matches_the_known_class(known, entry):
    data = label_by_id(known, [entry])
    assert [data.classes[label] for label in data.labels] == [*known, known[0]]


def test_two_forms_of_one_label_are_rejected():
    with pytest.raises(InputError, match="another spelling"):
        label_by_id([], ["0.50", "0.50", "0.5", "0.25"])
    with pytest.raises(InputError, match="turned into a date"):
        label_by_id(["1-2", "3-5"], ["2-Jan"])


@pytest.mark.parametrize(("known", "entry"), [("1.1", "1.10"), ("7", "07")])
def test_padded_number_is_a_class_only_if_declared(known, entry):
    with pytest.raises(InputError, match="another spelling"):
        label_by_id([known, "x"], [entry])
    assert label_by_id([known, "x"], [entry, f"{entry} (new)"]).classes == sorted([known, entry, "x"])
    assert label_by_id([entry, "x"], [known, f"{known} (new)"]).classes == sorted([known, entry, "x"])


def test_new_fraction_joins_numeric_classes():
    assert label_by_id([0.5, 1.5], ["2,5"]).classes == [0.5, 1.5, 2.5]


def test_skipped_sample_is_unlabeled_and_never_selected_for_labeling():
    data = Data.from_table(build_table(FLOWERS), "kind", labels={0: "(skip)", 7: "(Skip)", 8: "rose"})
    assert (data.classes, data.skipped.tolist()) == (["rose", "tulip"], [0, 7])
    assert sorted(slamtune.to_label(data, 12)) == [6, *range(9, 20)]
    with pytest.raises(InputError, match=r"write \(skip\)"):
        label_by_id(FLOWERS, ["skip"])
