"""Quotes in a file with one column, and texts in a category column."""

from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slamtune import Data, InputError
from tests.inputs import assert_same_samples, generate_tickets, read_samples

TEXTS = [text.replace(",", "") + " today" for text in generate_tickets()["text"]]


@pytest.mark.parametrize(
    "edits",
    [
        {3: '"{}'},
        {3: '"{}', 4: 'a 5" nail {}'},
        {3: '"{}', 4: '{} at 12"'},
        {3: '"{}', 20: '{}"'},
        {3: '"{}', 5: '"{}"'},
        {3: '"{}', 4: '{}"', 30: 'the "new" {}'},
    ],
)
def test_stray_quote_is_rejected(edits):
    lines = [edits.get(row, "{}").format(text) for row, text in enumerate(TEXTS)]
    Path("a.csv").write_text("\n".join(["text", *lines, ""]))
    with pytest.raises(InputError, match="quote in line 5"):
        Data.from_table("a.csv")


@given(st.lists(st.lists(st.sampled_from([*TEXTS[:3], 'a 5" nail', "", "a, b", '"no"']), max_size=4), max_size=8))
def test_multiline_texts_from_pandas_are_read(line_lists):
    texts = [*TEXTS[:5], *("\n".join([TEXTS[9], *lines]) for lines in line_lists)]
    pd.DataFrame({"text": texts}).to_csv("a.csv", index=False)
    data = Data.from_table("a.csv", text=["text"])
    assert data.samples["text"].tolist() == [" ".join(text.split()) for text in texts]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("rows", [[0], [39], [2, 3, 9], range(1, 40, 2)])
def test_an_unquoted_separator_is_part_of_the_text(rows, separator):
    lines = [f"hello{separator} {text}" if row in rows else text for row, text in enumerate(TEXTS)]
    Path("a.csv").write_text("\n".join(["text", *lines, ""]))
    data = Data.from_table("a.csv")
    assert data.samples["text"].tolist() == [" ".join(line.split()) for line in lines]
    assert_same_samples(read_samples(data, "a.csv"), data.samples)


@pytest.mark.parametrize("preamble", ["sep=,", "# Exported: today\n# Source: tickets", "Weekly report\n"])
def test_a_preamble_is_not_the_header(preamble):
    Path("a.csv").write_text("\n".join([preamble, "text", *TEXTS, ""]))
    data = Data.from_table("a.csv")
    assert (data.preprocessor.names, data.samples["text"].tolist()) == (["text"], TEXTS)


def test_a_rare_multiline_text_is_reported():
    pd.DataFrame({"text": [*TEXTS, "Dear team\nmy parcel is late"]}).to_csv("a.csv", index=False)
    assert "start in these lines: 42" in Data.from_table("a.csv").describe()


@pytest.mark.parametrize("texts", [TEXTS, [f"{first} {second}" for first in "abcdefgh" for second in "vwxyz"]])
def test_texts_with_category_dtype_are_read_like_strings(texts):
    table = generate_tickets().assign(text=texts)
    expected = Data.from_table(table, "topic")
    typed = table.astype({"text": "category"})
    data = Data.from_table(typed, "topic")
    assert (data.preprocessor.kind, data.preprocessor) == ("texts", expected.preprocessor)
    assert_same_samples(read_samples(data, typed), expected.samples)
    assert Data.from_table(typed, "topic", categorical=["text"]).preprocessor.shape == (40,)
