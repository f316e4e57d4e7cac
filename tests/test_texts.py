"""Texts as input, and the detection of free-text columns."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slamtune import Data, InputError
from slamtune.data import Preprocessor, iterate_batches
from tests.tiny_models import generate_sentences

TEXTS, Y, _ = generate_sentences()
ROWS = range(len(Y))


def transform_texts(preprocessor, x):
    return [text for batch in iterate_batches(preprocessor, preprocessor.transform(x)) for text in batch.texts]


def test_every_container_gives_the_same_texts():
    texts = [*TEXTS[:5], "", None, " two\n lines ", "007", "NA", np.nan]
    data = Data.from_texts(texts, Y[: len(texts)])
    preprocessor = Preprocessor.from_json(json.loads(json.dumps(data.preprocessor.to_json())))
    frame = pd.DataFrame({"Text": texts})
    frame.assign(other=1).to_csv("new.csv", index=False)
    for x in (texts, iter(texts), np.array(texts, object), frame["Text"], frame, "new.csv", frame.to_dict("records")):
        assert transform_texts(preprocessor, x) == [*TEXTS[:5], "", "", "two lines", "007", "", ""]
    assert transform_texts(preprocessor, []) == []
    assert repr(data).endswith("3 classes, texts)")


@given(st.lists(st.text(), min_size=1, max_size=5))
def test_any_text_gets_one_row_and_a_digest_of_its_contents(texts):
    y = [0, 1] + [-1] * len(texts)
    data = Data.from_texts(["x", "y", *texts], y)
    copy = Data.from_texts(["x", "y", *texts], y)
    assert len(data.inputs(data.unlabeled)) == len(texts)
    assert data.digest == copy.digest != Data.from_texts(["z", "y", *texts], y).digest


def test_table_gives_texts_and_the_features_of_other_columns():
    frame = pd.DataFrame({"subject": TEXTS[::-1], "body": TEXTS, "age": [row % 2 for row in ROWS], "y": Y})
    data = Data.from_table(frame.assign(code=[f"AB {row} X{row}" for row in ROWS]), "y")
    data.check_trainable()
    batch = data.inputs(np.arange(4))[1:3].to("cpu")
    assert batch.texts == [f"{TEXTS[1]}\n{TEXTS[-2]}", f"{TEXTS[2]}\n{TEXTS[-3]}"]
    assert batch.columns.sign().tolist() == [[1], [-1]]
    assert "Text columns: body, subject\nDropped columns: code (nearly" in data.describe()
    assert np.array_equal(next(data.preprocessor.transform(frame.iloc[:, ::-1])), data.samples)
    with pytest.raises(InputError, match="not texts alone"):
        transform_texts(data.preprocessor, TEXTS)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"Who is {chr(97 + row % 26)}{chr(97 + row // 26)} ?" for row in ROWS], "texts"),
        ([f"我的订单还没有到{chr(0x4E00 + row)}" for row in ROWS], "texts"),
        ([f"मेरा पार्सल कहाँ है {row}" for row in ROWS], "texts"),
        ([TEXTS[row % 70] for row in ROWS], "texts"),
        ([TEXTS[row % 8] for row in ROWS], "features"),
        ([f"https://shop.example/a/b/c/{row}" for row in ROWS], "features"),
        ([f"Ann {chr(97 + row % 26)}{chr(97 + row // 26)}" for row in ROWS], "features"),
    ],
)
def test_free_text_columns_are_detected(values, kind):
    frame = pd.DataFrame({"a": values, "b": [row % 7 for row in ROWS], "y": Y})
    assert Data.from_table(frame, "y").preprocessor.kind == kind
    assert Data.from_table(frame, "y", text="a").preprocessor.kind == "texts"
    assert Data.from_table(frame, "y", categorical="a").preprocessor.kind == "features"


def test_short_phrases_are_text_if_there_is_no_other_feature():
    names = [f"red {chr(97 + row % 26)}{chr(97 + row // 26)}" for row in ROWS]
    assert Data.from_table(pd.DataFrame({"id": ROWS, "a": names, "y": Y}), "y").preprocessor.texts == ["a"]


def test_invalid_texts_are_rejected():
    for texts, message in [("one text", "list of strings"), ([["a"], ["b"]], "not list"), (["a"], "lengths")]:
        with pytest.raises(InputError, match=message):
            Data.from_texts(texts, [0, 1])
    with pytest.raises(InputError, match="all alike"):
        Data.from_texts(["", None], [0, 1]).check_trainable()
    with pytest.raises(InputError, match=r"pass \[text\]"):
        transform_texts(Data.from_texts(TEXTS, Y).preprocessor, "Where is my parcel? It is late. " * 20)
