"""The report's sections that show samples: typical ones, uncertain ones, and those with suspect labels."""

import math
from typing import Any

import numpy as np

from slamtune.checks import InputError
from slamtune.data import Data
from slamtune.report.findings import ReportContext, StudyResult
from slamtune.report.markup import Tag, render_muted, render_section, render_table
from slamtune.report.samples import SampleRenderer

MAX_EXPANDED_CLASSES = 6
MAX_SUSPECTS = 30
MAX_PREDICTED_SAMPLES = 2000
ENCODED_SAMPLES_PER_CLASS = 40  # limits the count further when an encoder must embed the samples
NO_PREDICTIONS = "No sample is predicted as this class."


def render_sample_sections(result: StudyResult, context: ReportContext, data: Data) -> list[Tag]:
    """Render the gallery, from the predictions on a random subset of `data`, and the suspect labels."""
    data = context.convert_data(data)
    subset = "unlabeled" if len(data.unlabeled) else "labeled"
    count = ENCODED_SAMPLES_PER_CLASS * (5 + len(data.classes)) if context.config.frozen else MAX_PREDICTED_SAMPLES
    rows = np.sort(np.random.default_rng(0).permutation(getattr(data, subset))[: min(count, MAX_PREDICTED_SAMPLES)])
    probabilities = context.predict_rows(data, rows)
    renderer = SampleRenderer(data, rows, probabilities.argmax(1))
    description = f"Of {len(rows):,} {subset} samples, those with the largest and the smallest prediction margins."
    if renderer.hides_columns:
        description += " Only the columns that differ most between the classes are shown."
    gallery = _render_gallery(renderer, rows, probabilities, context.config.classes)
    suspects = render_section("Suspect labels", *_render_suspects(result, data, renderer))
    return [render_section("Typical and uncertain samples", description, gallery), suspects]


def _render_gallery(renderer: SampleRenderer, rows: np.ndarray, probabilities: np.ndarray, classes: list[Any]) -> Any:
    top_two = np.argsort(-probabilities, axis=1, kind="stable")[:, :2]
    confidence, runner_up = np.take_along_axis(probabilities, top_two, 1).T
    by_margin = np.argsort(runner_up - confidence, kind="stable")
    parts: list[Any] = []
    for class_index, label in enumerate(classes):
        predicted = by_margin[top_two[by_margin, 0] == class_index]
        typical = predicted[: min(renderer.group_size, math.ceil(len(predicted) / 2))]
        uncertain = predicted[len(typical) :][::-1][: renderer.group_size]
        captions = [f"could be {classes[index]}" for index in top_two[uncertain, 1]]
        if renderer.uses_tiles:
            first = renderer.render_tiles(rows[typical]) if len(predicted) else render_muted(NO_PREDICTIONS)
            parts.append([label, first, renderer.render_tiles(rows[uncertain], captions)])
            continue
        indices = [*typical, *uncertain]
        pairs = zip(["typical"] * len(typical) + captions, confidence[indices], strict=True)
        table = renderer.render_table(rows[indices], ["", "Confidence"], [[text, f"{p:.0%}"] for text, p in pairs])
        content = table if len(predicted) else render_muted(NO_PREDICTIONS, "p")
        is_open = len(classes) <= MAX_EXPANDED_CLASSES or class_index == 0
        parts.append(Tag("details", Tag("summary", label), content, open="" if is_open else None))
    return render_table(["Class", "Typical", "Uncertain"], parts, "gallery") if renderer.uses_tiles else parts


def _render_suspects(result: StudyResult, data: Data, renderer: SampleRenderer) -> tuple[str, Tag | None]:
    """Return the description and the table of the section on suspect labels."""
    try:
        suspects = result.suspects(data)
    except InputError as error:
        return str(error), None
    if suspects.empty:
        return "The predictions agree with every label.", None
    shown = suspects.head(MAX_SUSPECTS)
    cells = [[row.label, [row.suggested, render_muted(f" ({row.confidence:.0%})")]] for row in shown.itertuples()]
    description = f"The predictions disagree with {len(suspects):,} of the labels. The least probable come first."
    return description, renderer.render_table(shown["row"].to_numpy(), ["Label", "Suggested"], cells)
