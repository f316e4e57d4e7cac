"""A result as one self-contained HTML page, without scripts."""

from importlib.resources import files
from typing import Any

import numpy as np

from slamtune.data import Data
from slamtune.evaluation.estimate import Estimate
from slamtune.report.charts import BLUE, GRAY, ORANGE, render_curves
from slamtune.report.findings import Accuracy, Findings, ReportContext, StudyResult
from slamtune.report.gallery import render_sample_sections
from slamtune.report.markup import Markup, Tag, render_muted, render_section, render_table
from slamtune.report.trials import MIN_IMPORTANCE, NO_EFFECTS, TrialInfo, format_value
from slamtune.storage.files import SIGNATURE

MAX_MATRIX_CLASSES = 16
TRIAL_HEADER = ["Trial", "Learner", "Hyperparameters", "Score"]


def render_page(result: StudyResult, data: Data | None = None) -> str:
    """Render the report. It contains samples only if the training `data` is given.

    Its CSS is scoped to its own elements, and MathJax ignores them, so that a notebook can embed it.
    """
    context = result.report_context
    findings = Findings.from_result(result)
    parts: list[Any] = [Tag("h1", result.study.study_name), _render_overview(findings, context)]
    parts += [_render_estimates(findings), _render_classes(result.estimate, context)]
    if data is not None:
        parts += render_sample_sections(result, context, data)
    parts += [_render_selection(findings), _render_effects(findings), _render_trials(findings)]
    head = [
        Tag("meta", charset="utf-8"),
        Tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Tag("meta", name="generator", content=SIGNATURE),
        Tag("title", result.study.study_name),
        Tag("style", Markup(files(__package__).joinpath("page.css").read_text())),
    ]
    body = Tag("div", parts, class_="slamtune-report tex2jax_ignore mathjax_ignore")
    return f"<!doctype html>\n{Tag('html', Tag('head', head), Tag('body', body), lang='en')}\n"


def _render_overview(findings: Findings, context: ReportContext) -> list[Any]:
    """Render the counts, the key metrics and the summary, without the recalls that the confusion matrix shows."""
    metrics = []
    if context.selection.labels:
        estimate = findings.rounds[-1]
        interval = f"90% confidence interval: {estimate.interval_text}"
        metrics.append((f"Estimated {findings.metric.lower()}", f"{estimate.value:.0%}", interval))
    if findings.comparison:
        accuracy, baseline = (round(100 * value) for value in findings.comparison)
        unit = "point" if abs(accuracy - baseline) == 1 else "points"
        gain = f"{accuracy - baseline:+} {unit}" if accuracy != baseline else "None"
        metrics.append(("Gain over supervised-only", gain, f"{accuracy}% vs {baseline}% in cross-validation"))
    first = findings.members[0][0]
    if len(findings.members) > 1:
        metrics.append(("Selected", f"Ensemble of {len(findings.members)}", f"largest weight: {first.name}"))
    else:
        metrics.append(("Selected", f"Trial {first.number}", first.name))
    cards = [Tag("div", render_muted(name), Tag("b", value), render_muted(detail)) for name, value, detail in metrics]
    counts = "{labeled:,} labels, {samples:,} samples".format_map(context.config.data)
    trials = f"{len(findings.trials):,} trials" if len(findings.trials) > 1 else "1 trial"
    subtitle = render_muted(f"{counts}, {len(context.config.classes):,} classes, {trials}", "p")
    paragraphs = [Tag("p", line) for line in findings.summary if not line.startswith("Recall")]
    return [subtitle, Tag("div", cards, class_="metrics"), paragraphs]


def _render_estimates(findings: Findings) -> Tag | None:
    rows = [[row.name, _widen_cell(_render_interval(row)), row.interval_text] for row in findings.accuracies]
    table = render_table(["", findings.metric, "90% confidence interval"], rows)
    description = "From cross-validation: each labeled sample is predicted by models that did not train on it."
    return render_section("Accuracy by labeling round", description, table) if findings.rounds else None


def _render_classes(estimate: Estimate | None, context: ReportContext) -> Tag:
    """Render the predicted class distribution and, if there is an `estimate`, the confusion matrix and recalls."""
    names = list(map(str, context.config.classes))
    fractions = context.selection.class_fractions
    bars = [_render_bar(fraction, max(fractions), GRAY) for fraction in fractions]
    if estimate is None:
        table = render_table(["Class", "Fraction of predictions"], zip(names, bars, strict=True))
        return render_section("Classes", None, table)
    counts = estimate.confusion.to_numpy()
    recalls = list(estimate.per_class.values())
    order = np.arange(len(names))
    if len(names) > MAX_MATRIX_CLASSES:
        description = "Out-of-fold predictions. The classes with the lowest recall come first."
        header = ["Labels", "Misclassified as"]
        order = np.argsort([2 if recall is None else recall for recall in recalls], kind="stable")
        cells = [[row.sum(), _render_errors(row, index, names)] for index, row in enumerate(counts)]
    else:
        description = "Out-of-fold predictions. Rows are labels, and columns are predicted classes."
        keys = names if max(map(len, names)) <= 3 else [chr(ord("A") + index) for index in order]
        if keys != names:
            names = [Tag("span", render_muted(f"{key}\u2003"), name) for key, name in zip(keys, names, strict=True)]
        header = [Tag("th", key, class_="count") for key in keys]
        cells = [[_render_count(row, index, column) for column in range(len(row))] for index, row in enumerate(counts)]
    recall_bars = [render_muted("too few labels") if recall is None else _render_bar(recall) for recall in recalls]
    rows = ([names[index], *cells[index], recall_bars[index], bars[index]] for index in order)
    table = render_table(["Class", *header, "Recall", "Fraction of predictions"], rows)
    return render_section("Confusion matrix", description, table)


def _render_errors(row: np.ndarray, true_index: int, names: list[str]) -> Tag:
    """List the off-diagonal counts of a `row` of the confusion matrix, largest first."""
    indices = [index for index in np.argsort(-row, kind="stable") if row[index] and index != true_index]
    items = [[Tag("bdi", names[index]), render_muted(f" ({row[index]:,})")] for index in indices]
    return _widen_cell(Tag("span", item, class_="item") for item in items)


def _render_count(row: np.ndarray, true_index: int, column: int) -> Tag:
    color = f"{BLUE if column == true_index else ORANGE}{round(30 + 100 * row[column] / max(1, row.sum())):02x}"
    return Tag("td", row[column] or None, class_="count", style=f"background: {color}" if row[column] else None)


def _render_selection(findings: Findings) -> Tag:
    first, max_weight = findings.members[0]
    if len(findings.members) == 1:
        table = render_table(TRIAL_HEADER, [_get_trial_cells(first)])
        return render_section("Selected trial", None, [table, render_curves(first.record)])
    rows = ([*_get_trial_cells(trial), _render_bar(weight, max_weight)] for trial, weight in findings.members)
    description = "Predictions combine these trials, with weights that were fitted on out-of-fold predictions."
    return render_section("Weighted ensemble", description, render_table([*TRIAL_HEADER, "Weight"], rows))


def _render_effects(findings: Findings) -> Tag | None:
    rows = [
        [effect.name, effect.best_value, len(effect.trials), _widen_cell(_render_bar(effect.importance))]
        for effect in findings.effects
        if effect.importance >= MIN_IMPORTANCE
    ]
    if not rows:
        return render_section("Hyperparameter importance", NO_EFFECTS) if findings.effects else None
    description = "The explained fraction of the variance in trial ranks. Pruned trials count; diverged ones rank last."
    table = render_table(["Hyperparameter", "Best value", "Trials", "Importance"], rows)
    return render_section("Hyperparameter importance", description, table)


def _render_trials(findings: Findings) -> Tag:
    rows = [[*_get_trial_cells(trial), trial.stop_reason] for trial in findings.trials]
    table = render_table([*TRIAL_HEADER, "Stop reason"], rows)
    caption = "A lower score is better. It ranks the trials of this study, and is not an error rate."
    return render_section("Trials", caption, Tag("details", Tag("summary", f"All {len(rows):,}, best first"), table))


def _get_trial_cells(trial: TrialInfo) -> list[Any]:
    score = format_value(trial.score) if trial.record.checkpoints else ""
    return [trial.number, trial.name, render_muted(trial.params_text), score]


def _render_bar(fraction: float, maximum: float = 1, color: str = BLUE) -> Tag:
    return _render_gauge(fraction, Tag("rect", y=2, width=f"{fraction / maximum:.1%}", height=10, rx=2, fill=color))


def _render_interval(accuracy: Accuracy) -> Tag:
    _, value, low, high = accuracy
    shapes = [Tag("rect", y=6, width="100%", height=2, fill="#e4e7eb")]
    if low is not None and high is not None:
        shapes.append(Tag("rect", x=f"{low:.1%}", y=3, width=f"{high - low:.1%}", height=8, rx=4, fill=f"{BLUE}55"))
    return _render_gauge(value, [shapes, Tag("circle", cx=f"{value:.1%}", cy=7, r=5, fill=BLUE if high else GRAY)])


def _render_gauge(fraction: float, shapes: Any) -> Tag:
    """Render `fraction` as a percentage beside the SVG `shapes`."""
    return Tag("div", Tag("span", f"{fraction:.0%}"), Tag("svg", shapes), class_="bar")


def _widen_cell(content: Any) -> Tag:
    return Tag("td", content, class_="long")
