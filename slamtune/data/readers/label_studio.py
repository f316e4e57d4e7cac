"""Label Studio's exports. CSV and JSON-MIN have a row per annotation; full JSON has a nested record per task."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from slamtune.data.preprocessor import format_list

SIGNATURE_COLUMNS = {"annotation_id", "annotator", "lead_time"}
METADATA_COLUMNS = {*SIGNATURE_COLUMNS, "created_at", "updated_at", "agreement", "history"}
IMPORT_KEYS = {"id", "data", "meta", "predictions"}
CLASSIFICATION_TYPES = ("choices", "rating", "number")
Record = Mapping[Any, Any]


def list_metadata_columns(names: Collection[str]) -> list[str]:
    """Return the columns that describe an annotation, if `names` are those of a CSV or JSON-MIN export."""
    return [name for name in names if name in METADATA_COLUMNS] if SIGNATURE_COLUMNS.issubset(names) else []


def are_tasks(records: Sequence[Record], expected_names: Collection[str]) -> bool:
    """Return whether `records` are exported tasks, or tasks to import whose data has some of `expected_names`."""
    if not records or not all(isinstance(record.get("data"), Mapping) for record in records):
        return False
    if any(isinstance(record.get("annotations"), list) for record in records):
        annotations = [annotation for record in records for annotation in record.get("annotations") or []]
        return all(isinstance(annotation, Mapping) and "result" in annotation for annotation in annotations)
    has_expected_name = any(name in records[0]["data"] for name in expected_names)
    return has_expected_name and all(record.keys() <= IMPORT_KEYS for record in records)


def convert_tasks(tasks: Sequence[Record]) -> tuple[list[Record], list[str]]:
    """Return a flat record for each task, with its ID, its data and a key for each control tag; and notes."""
    records: list[Record] = []
    disputed: dict[str, list[str]] = {}
    for task_number, task in enumerate(tasks, 1):
        record = dict(task["data"])
        if "id" in task:
            record["id"] = task["id"]
        for name, answers in _collect_answers(task).items():
            record[name] = answers[0]
            if any(answer != answers[0] for answer in answers):
                record[name] = None
                disputed.setdefault(name, []).append(str(task.get("id", task_number)))
        records.append(record)
    note = "Tasks without a value for {name}, because their annotations disagree: {ids}"
    return records, [note.format(name=name, ids=format_list(ids, 10)) for name, ids in disputed.items()]


def _collect_answers(task: Record) -> dict[str, list[Any]]:
    """Return each control tag's values. Skipped annotations are ignored, and ground truth overrides the others."""
    annotations = [entry for entry in task.get("annotations") or [] if not entry.get("was_cancelled")]
    answers: dict[str, list[Any]] = {}
    for annotation in [entry for entry in annotations if entry.get("ground_truth")] or annotations:
        for result in annotation["result"] or []:
            value = result.get("value") or {}
            answer: Any = next((value[name] for name in CLASSIFICATION_TYPES if name in value), [])
            if "from_name" in result and answer != []:
                is_single = isinstance(answer, list) and len(answer) == 1
                answers.setdefault(result["from_name"], []).append(answer[0] if is_single else answer)
    return answers
