"""JSON Lines, JSON arrays and Label Studio's exports."""

import bz2
import gzip
import json
import lzma
from compression import zstd
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slamtune import Data, InputError
from tests.inputs import assert_same_samples, generate_tickets, get_labels_by_id, read_samples, write_json_lines

TICKETS = generate_tickets()
LINES = TICKETS.to_json(orient="records", lines=True).encode()
ARRAY = TICKETS.to_json(orient="records", indent=2).encode()
FILES = {
    "a.jsonl": LINES,
    "a.NDJSON": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n"),
    "a.jsonl.gz": gzip.compress(LINES),
    "a.jsonl.bz2": bz2.compress(LINES),
    "a.jsonl.xz": lzma.compress(LINES),
    "a.jsonl.zst": zstd.compress(LINES),
    "lines.json": LINES,
    "array.json": ARRAY,
    "lines.txt": LINES,
    "array.csv": ARRAY,
    "no_suffix": LINES,
}


@pytest.mark.parametrize("name", FILES)
def test_json_gives_the_samples_of_its_frame(name):
    Path(name).write_bytes(FILES[name])
    expected = Data.from_table(TICKETS, "topic")
    data = Data.from_table(name, "topic")
    assert (data.preprocessor, get_labels_by_id(data)) == (expected.preprocessor, get_labels_by_id(expected))
    assert_same_samples(data.samples, expected.samples)
    assert_same_samples(read_samples(data, data.preprocessor.load_file(Path(name), {}).samples), expected.samples)


SCALARS = {
    "count": st.integers(-(10**6), 10**6),
    "size": st.floats(-1e6, 1e6, width=32),
    "soil": st.sampled_from(["clay", 'a "b", c', "löss\u2028wet", "007x"]),
    "alive": st.booleans(),
}


@settings(max_examples=15)
@given(st.lists(st.fixed_dictionaries({}, optional=SCALARS), min_size=3, max_size=8))
def test_nested_records_with_missing_keys_match_the_flat_frame(fields):
    records = [{"weight": row**2, "plant": plant, "y": "ab"[row % 2]} for row, plant in enumerate(fields)]
    data = Data.from_table(write_json_lines("plants.jsonl", records), "y")
    assert_same_samples(data.samples, Data.from_table(pd.json_normalize(records), "y").samples)
    assert_same_samples(read_samples(data, pd.DataFrame(records)), data.samples)
    for row, record in enumerate(records):
        for source in (record, write_json_lines("one.jsonl", [record])):
            assert_same_samples(read_samples(data, source), data.samples[row : row + 1])


def test_ids_and_labels_keep_their_json_types():
    ids = [2**63 + 1, 2**53 + 1, 2**53, None, 10**25]
    records = [{"id": key, "x": row % 3, "y": ["007", "12", None][row % 3]} for row, key in enumerate(ids)]
    data = Data.from_table(write_json_lines("a.jsonl", records), "y", labels={2**53: "12"})
    assert data.classes == ["007", "12"]
    assert [get_labels_by_id(data)[key] for key in ids if key] == ["007", "12", "12", "12"]
    assert data.preprocessor.load_file(Path("a.jsonl"), {}).ids == [key or "" for key in ids]


def test_lists_are_dropped_and_ignore_covers_all_nested_fields():
    records = [
        {
            "tags": ["a"] * row,
            "x": row % 3,
            "meta": {"a": row % 2, "b": {"c": row % 4}},
            "y": [["p"], ["q"], []][row % 3],
        }
        for row in range(9)
    ]
    data = Data.from_table(write_json_lines("a.jsonl", records), "y", ignore=["meta"])
    assert (data.preprocessor.names, data.classes, len(data.unlabeled)) == (["x"], ["p", "q"], 3)
    assert "tags (lists" in data.describe()
    assert Data.from_table("a.jsonl", "meta.a", ignore=["y"]).preprocessor.names == ["meta.b.c", "x"]


def test_key_without_missing_values_in_training_is_required():
    data = Data.from_table([{"a": row % 3, "b": row % 4, "y": row % 2} for row in range(8)], "y")
    with pytest.raises(InputError, match="column 'b'"):
        read_samples(data, write_json_lines("new.jsonl", [{"a": 1, "bee": 2}]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"x": 1}\n\n{"x": 2,\n{"x": 3}\n', "starts in line 3"),
        ("a.txt", ARRAY[:-40], "not valid JSON"),
        ("a.json", b"x,topic\n1,a\n", "not valid JSON"),
        ("a.jsonl", b'"one text"\n"another"\n', "Row 1 .* not a JSON object"),
        ("a.dat", b"[[1, 2], [3, 4]]", "not a JSON object"),
        ("a.json", TICKETS.to_json().encode(), "orient='records'"),
        ("a.json", b'{"version": 1, "rows": ' + ARRAY + b"}", "one JSON object"),
        ("a.json", b"[]", "empty"),
        ("a.jsonl.gz", gzip.compress(LINES)[:-30], "Cannot read"),
        ("a.jsonl.zst", zstd.compress(LINES)[:-30], "Cannot read"),
        ("a.jsonl", b'{"x": 1, "topic": ["a", "b"]}\n{"x": 2}', "several values in row 1"),
        ("a.jsonl", b'{"x": 1, "topic": {"name": "a"}}\n{"x": 2}', "'topic.name'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_that_is_not_a_table_is_rejected(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        Data.from_table(name, "topic")


def build_annotation(*choices, **fields):
    result = {"from_name": "topic", "to_name": "text", "type": "choices", "value": {"choices": list(choices)}}
    return {"id": 1, "completed_by": 1, "lead_time": 2.5, "was_cancelled": False, "result": [result], **fields}


def build_tasks(tickets):
    return [
        {
            "id": 100 + row,
            "data": {"text": text},
            "annotations": [] if pd.isna(topic) else [build_annotation(topic)],
            "predictions": [build_annotation("billing")],
            "total_annotations": int(pd.notna(topic)),
            "created_at": f"2025-03-01T10:{row:02}:00Z",
        }
        for row, (text, topic) in enumerate(tickets.to_numpy())
    ]


def build_flat_export(tickets):
    rows = tickets.index.to_series()
    metadata = {"annotator": rows % 2, "annotation_id": rows, "lead_time": rows * 7 % 5 + 0.5}
    metadata["updated_at"] = rows.map("2025-03-01T10:{:02}:00Z".format)
    return tickets.assign(
        id=100 + rows, **{name: column.where(tickets["topic"].notna()) for name, column in metadata.items()}
    )


@pytest.mark.parametrize("label_count", [12, 39, 40])
@pytest.mark.parametrize("name", ["export.csv", "min.json", "full.json"])
def test_label_studio_exports_give_only_the_text_and_the_label(name, label_count):
    tickets = generate_tickets(40, label_count)
    build_flat_export(tickets).to_csv("export.csv", index=False)
    build_flat_export(tickets).to_json("min.json", orient="records")
    Path("full.json").write_text(json.dumps(build_tasks(tickets)))
    data = Data.from_table(name, "topic")
    assert data.preprocessor.names == ["text"]
    expected = {100 + row: topic for row, topic in tickets["topic"].dropna().items()}
    assert {int(key): label for key, label in get_labels_by_id(data).items()} == expected
    assert_same_samples(read_samples(data, name), data.samples)
    assert_same_samples(read_samples(data, [{"data": {"text": text}} for text in tickets["text"]]), data.samples)
    unlabeled = tickets.assign(id=100 + tickets.index, topic=None)
    assert get_labels_by_id(Data.from_table(unlabeled, "topic", labels=name)) == expected


def test_skipped_and_disputed_tasks_are_unlabeled():
    tasks = build_tasks(TICKETS)
    tasks[0]["annotations"] = [build_annotation("billing", was_cancelled=True)]
    tasks[1]["annotations"].append(build_annotation("billing"))
    tasks[2]["annotations"].append(build_annotation("shipping", ground_truth=True))
    tasks[3]["annotations"] *= 2
    data = Data.from_table(tasks, "topic")
    assert [get_labels_by_id(data).get(key) for key in range(100, 104)] == [None, None, "shipping", "shipping"]
    assert "annotations disagree: 101" in data.describe()


def test_several_choices_do_not_become_a_class():
    tasks = build_tasks(TICKETS)
    tasks[0]["annotations"] = [build_annotation("billing", "shipping")]
    export = build_flat_export(TICKETS)
    export.loc[0, "topic"] = '{"choices": ["billing", "shipping"]}'
    export.to_csv("export.csv", index=False)
    for source in (tasks, "export.csv"):
        with pytest.raises(InputError, match="several values"):
            Data.from_table(source, "topic")
