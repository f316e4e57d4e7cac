"""SVG charts of one trial. They need no plotting library, and the browser renders their text in any script."""

import math
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any
from unicodedata import east_asian_width

import numpy as np

from slamtune.data import Label
from slamtune.report.markup import Tag
from slamtune.storage.record import TrialRecord

WIDTH = 900
HEIGHT = 250
LEFT_MARGIN = 56
LINE_HEIGHT = 18
CELL_WIDTH = 44
MAX_HEATMAP_COLUMNS = 10
BLUE = "#2563b0"
ORANGE = "#d9730d"
GREEN = "#2e8b6a"
GRAY = "#aab2bd"
TEXT_COLOR = "#1f2933"
METRIC_COLORS = {"labeled_margin": BLUE, "unlabeled_margin": ORANGE, "mask_rate": GREEN}
Curve = tuple[str, str, list[tuple[int, float]]]  # name, color, and (step, value) points
Reference = tuple[str, TrialRecord]


def render_trial_chart(record: TrialRecord, classes: Sequence[Label], reference: Reference | None = None) -> Tag:
    """Render a trial's training curves, if it took steps, above its predicted class distribution.

    Args:
        reference: The name and record of another trial, whose score is drawn for comparison.
    """
    heatmap, height = _draw_class_distribution(record, classes)
    if not record.step:
        return _render_svg(height, heatmap)
    shifted = Tag("g", heatmap, transform=f"translate(0 {HEIGHT})")
    return _render_svg(HEIGHT + height, [_draw_curves(record, reference), shifted])


def render_curves(record: TrialRecord) -> Tag | None:
    """Render a trial's training curves; None if it took no steps."""
    return _render_svg(HEIGHT, _draw_curves(record, None)) if record.step else None


def get_points(record: TrialRecord, metric: str) -> list[tuple[int, float]]:
    """Return (step, value) for each checkpoint at which `metric` is finite."""
    return [(row["step"], row[metric]) for row in record.checkpoints if math.isfinite(row[metric])]


def compute_ticks(low: float, high: float) -> list[float]:
    """Return evenly spaced round numbers that enclose the range from `low` to `high`."""
    span = max(high - low, 1e-3 * abs(high)) or 1
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 5)
    first = math.floor(low / step + 1e-9)
    return [index * step for index in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)]


def _draw_curves(record: TrialRecord, reference: Reference | None) -> list[Any]:
    scores = [("this trial", BLUE, get_points(record, "score"))]
    if reference:
        scores.append((reference[0], GRAY, get_points(reference[1], "score")))
    metrics = [(key.replace("_", " "), color, get_points(record, key)) for key, color in METRIC_COLORS.items()]
    score_panel = _draw_panel("Score (lower is better)", scores, record.best["step"], 0)
    return score_panel + _draw_panel("Margins and mask rate", metrics, record.best["step"], WIDTH // 2)


def _draw_panel(title: str, curves: list[Curve], best_step: int, x_offset: int) -> list[Any]:
    left = x_offset + LEFT_MARGIN
    right = x_offset + WIDTH // 2 - 24
    top = 54
    bottom = HEIGHT - 44
    steps, values = zip(*[point for *_, points in curves for point in points] or [(best_step, 0.0)], strict=True)
    x_ticks = compute_ticks(0, max(*steps, best_step, 5))
    y_ticks = compute_ticks(min(values), max(values))
    to_x = partial(np.interp, xp=(0, x_ticks[-1]), fp=(left, right))
    to_y = partial(np.interp, xp=(y_ticks[0], y_ticks[-1]), fp=(bottom, top))
    best_x = to_x(best_step)
    legend = [Tag("tspan", Tag("tspan", "● ", fill=color), f"{name}\u2003") for name, color, _ in curves]
    elements: list[Any] = [
        Tag("text", title, x=left, y=18, font_weight=600, font_size=14),
        Tag("text", legend, x=left, y=38),
        [Tag("line", x1=left, x2=right, y1=to_y(tick), y2=to_y(tick), stroke="#e4e7eb") for tick in y_ticks],
        [Tag("text", f"{tick:.5g}", x=left - 6, y=to_y(tick) + 4, text_anchor="end") for tick in y_ticks],
        [Tag("text", f"{tick:,.0f}", x=to_x(tick), y=bottom + 16, text_anchor="middle") for tick in x_ticks],
        Tag("text", "step (dashed: best checkpoint)", x=(left + right) / 2, y=bottom + 33, text_anchor="middle"),
        Tag("line", x1=best_x, x2=best_x, y1=top, y2=bottom, stroke=TEXT_COLOR, stroke_dasharray="3 4"),
    ]
    for _, color, points in reversed(curves):
        path = " ".join(f"{to_x(step):.1f},{to_y(value):.1f}" for step, value in points)
        elements += [Tag("polyline", points=path, fill="none", stroke=color, stroke_width=2)]
        elements += [Tag("circle", cx=to_x(step), cy=to_y(value), r=3, fill=color) for step, value in points]
    return elements


def _draw_class_distribution(record: TrialRecord, classes: Sequence[Label]) -> tuple[list[Tag], int]:
    """Return the elements and height of a heatmap: a row per class, with its full name, and a column per checkpoint."""
    checkpoints = record.checkpoints[::-1][:: math.ceil(len(record.checkpoints) / MAX_HEATMAP_COLUMNS)][::-1]
    max_fraction = max(max(checkpoint["class_shares"]) for checkpoint in checkpoints)
    name_x = LEFT_MARGIN + CELL_WIDTH * len(checkpoints) + 10
    columns = dict(zip(range(LEFT_MARGIN, WIDTH, CELL_WIDTH), checkpoints, strict=False))
    elements = [Tag("text", "Predicted class distribution", x=LEFT_MARGIN, y=22, font_weight=600, font_size=14)]
    if record.step:
        for x, checkpoint in columns.items():
            elements.append(Tag("text", f"{checkpoint['step']:,}", x=x + CELL_WIDTH / 2, y=46, text_anchor="middle"))
        elements.append(Tag("text", "step", x=name_x, y=46))
    top = 54 if record.step else 34
    for class_index, name in enumerate(map(str, classes)):
        is_wide = name.isupper() or any(east_asian_width(character) in "WF" for character in name)
        lines = textwrap.wrap(name, (WIDTH - name_x) // (13 if is_wide else 8)) or [""]
        height = LINE_HEIGHT * len(lines)
        for x, checkpoint in columns.items():
            fraction = checkpoint["class_shares"][class_index]
            opacity = 0.04 + 0.5 * fraction / max_fraction
            text = f"{fraction:.1%}" if 0 < fraction < 0.1 else f"{fraction:.0%}"
            elements += [Tag("rect", x=x, y=top, width=CELL_WIDTH - 1, height=height - 1, fill=BLUE, opacity=opacity)]
            elements += [Tag("text", text, x=x + CELL_WIDTH / 2, y=top + 13, text_anchor="middle")]
        elements += [Tag("text", line, x=name_x, y=top + 13 + LINE_HEIGHT * index) for index, line in enumerate(lines)]
        top += height
    return elements, top + 14


def _render_svg(height: int, content: Any) -> Tag:
    style = {"font_family": "system-ui, sans-serif", "font_size": 12, "fill": TEXT_COLOR}
    size = {"width": WIDTH, "height": height, "viewBox": f"0 0 {WIDTH} {height}"}
    background = Tag("rect", width=WIDTH, height=height, fill="#fff")
    return Tag("svg", background, content, xmlns="http://www.w3.org/2000/svg", **size, **style)
