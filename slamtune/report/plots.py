"""A study as a Matplotlib figure."""

import math
import textwrap
from contextlib import suppress

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager
from matplotlib.ft2font import FT2Font

from slamtune.data import Label
from slamtune.report.charts import BLUE, GRAY, METRIC_COLORS, get_points
from slamtune.report.markup import replace_unprintable
from slamtune.storage.record import TrialRecord

MAX_CLASSES = 200


def plot_study(records: dict[int, TrialRecord], best_number: int, classes: list[Label]) -> Figure:
    """Plot all trials' scores, and the best trial's training curves (if any) and predicted class distribution."""
    best = records[best_number]
    fractions = best.best["class_shares"]
    indices = sorted(sorted(range(len(classes)), key=lambda index: -fractions[index])[:MAX_CLASSES])
    names = [textwrap.fill(replace_unprintable(classes[index]), 40) for index in indices]
    heights = np.array([1.2 + name.count("\n") for name in names])
    figure = Figure(figsize=(13, max(3.6, 1 + 0.14 * heights.sum())), layout="constrained")
    *trial_axes, class_axes = figure.subplots(1, 3 if best.step else 2)
    for axes in trial_axes if figure.get_figheight() > 5 else []:
        axes.set(box_aspect=1, anchor="N")
    if best.step:
        _draw_curves(trial_axes[0], trial_axes[1], records, best_number)
    else:
        _draw_scores(trial_axes[0], records, best_number)
    trial_axes[0].set_title("Score of each trial (lower is better)")
    trial_axes[0].legend()
    positions = heights.cumsum() - heights / 2
    class_axes.barh(positions, [fractions[index] for index in indices], color=BLUE)
    class_axes.set_yticks(positions, names, fontsize=8, parse_math=False, family=_find_font_families("".join(names)))
    suffix = f": top {len(indices)}" if len(indices) < len(classes) else ""
    class_axes.set(title=f"Predicted classes of trial {best_number}{suffix}", ylim=(heights.sum(), 0))
    return figure


def _draw_curves(score_axes: Axes, metric_axes: Axes, records: dict[int, TrialRecord], best_number: int) -> None:
    for number, record in records.items():
        style = {"color": BLUE, "zorder": 3, "label": f"trial {number}"} if number == best_number else {"color": GRAY}
        score_axes.plot(*zip(*get_points(record, "score"), strict=True), marker=".", **style)
    best = records[best_number]
    score_axes.plot(best.best["step"], best.best["score"], "*", color=BLUE, markersize=14, zorder=4)
    score_axes.set(xlabel="step", yscale="log" if 0 < best.best["score"] < math.inf else "linear")
    for key, color in METRIC_COLORS.items():
        metric_axes.plot(*zip(*get_points(best, key), strict=True), ".-", color=color, label=key.replace("_", " "))
    metric_axes.set(title="Margins and mask rate", xlabel="step")
    metric_axes.legend(fontsize=8)


def _draw_scores(axes: Axes, records: dict[int, TrialRecord], best_number: int) -> None:
    scores = sorted((record.best["score"], record.algorithm) for record in records.values() if record.checkpoints)
    axes.plot(*zip(*scores, strict=True), "o", color=GRAY)
    best = records[best_number]
    axes.plot(best.best["score"], best.algorithm, "*", color=BLUE, markersize=14, label=f"trial {best_number}")
    axes.invert_yaxis()


def _find_font_families(text: str) -> list[str]:
    """Return the default font families, followed by installed ones for the characters of `text` that those lack."""
    families = list(rcParams["font.family"])
    missing = set(map(ord, "".join(text.split()))) - set(FT2Font(findfont(FontProperties())).get_charmap())
    for font in fontManager.ttflist:
        if missing and (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name:
            with suppress(OSError, RuntimeError):  # Matplotlib's cache lists fonts that have been uninstalled
                if covered := missing & set(FT2Font(font.fname).get_charmap()):
                    families.append(font.name)
                    missing -= covered
    return families
