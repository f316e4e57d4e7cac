"""The dashboard's figures, as Plotly JSON. Writing it does not need the plotly package."""

import html
import json
import math
import textwrap
from typing import Any

from slamtune.report.charts import BLUE, GRAY, ORANGE, TEXT_COLOR
from slamtune.report.findings import Findings
from slamtune.report.markup import replace_unprintable
from slamtune.report.trials import MIN_IMPORTANCE, ParamEffect, TrialInfo, format_value

FIGURE_ID_PREFIX = "slamtune-"
MAX_PANELS = 3
RED = "#c53030"
TOP_LEFT = {"xref": "paper", "yref": "paper", "x": 0, "y": 1, "xanchor": "left", "yanchor": "top", "showarrow": False}
Json = dict[str, Any]


def build_figures(findings: Findings) -> dict[str, str]:
    """Return the JSON of each figure by its stored ID. Two figures fill one row of the dashboard."""
    figures = {"outcome": _build_summary_figure(findings)}
    if findings.effects:
        figures["settings"] = _build_effects_figure(findings)
    return {FIGURE_ID_PREFIX + name: json.dumps(figure, separators=(",", ":")) for name, figure in figures.items()}


def _build_summary_figure(findings: Findings) -> Json:
    """Show the paragraphs on the selected model and its accuracy, above the last six accuracies."""
    paragraphs = findings.summary[findings.preamble_length :][:2]
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, width=68, max_lines=5)]
    if paragraphs != findings.summary:
        lines.append("See the Note page for details.")
    annotation = TOP_LEFT | {"text": "<br>".join(map(_escape_text, lines)), "align": "left", "font": {"size": 14}}
    layout: Json = {"annotations": [annotation], "xaxis": {"visible": False}, "yaxis": {"visible": False}}
    if not (rows := findings.accuracies[-6:]):
        return _build_figure("Study summary", [], layout)
    upper_errors = [row.high and row.high - row.value for row in rows]
    lower_errors = [row.low and row.value - row.low for row in rows]
    trace = {
        "x": [row.value for row in rows],
        "y": [row.name for row in rows],
        "text": [f"{row.name}, {row.value:.0%}" for row in rows],
        "mode": "markers+text",
        "textposition": "top left" if min(row.value for row in rows) > 0.5 else "top right",
        "hoverinfo": "skip",
        "cliponaxis": False,
        "marker": {"size": 12, "color": [BLUE if row.high else GRAY for row in rows]},
        "error_x": {"array": upper_errors, "arrayminus": lower_errors, "color": BLUE},
    }
    layout["xaxis"] = {"range": [0, 1], "tickformat": ".0%", "title": {"text": f"{findings.metric} (cross-validation)"}}
    layout["yaxis"] |= {"domain": [0, max(0.3, 0.97 - len(lines) / 19)], "range": [len(rows) - 0.5, -0.8]}
    return _build_figure("Study summary", [trace], layout)


def _build_effects_figure(findings: Findings) -> Json:
    """Plot hyperparameter values (y) against scores (x), in one panel per hyperparameter.

    The first panel has a hyperparameter that all trials share, and the others have the most important ones.
    """
    first = max(findings.effects, key=lambda effect: len(effect.trials))
    panels = [first, *(effect for effect in findings.effects if effect is not first)][:MAX_PANELS]
    scores = [trial.score for trial in findings.trials if math.isfinite(trial.score)]
    low = min(scores, default=1.0)
    high = max(scores, default=1.0)
    is_log = low > 0 and high > 5 * low
    unscored_x = high * (high / low) ** 0.15 if is_log else high + 0.15 * ((high - low) or 1)
    heights = [min(12, max(3, len(effect.values))) + 2 if effect.is_categorical else 6 for effect in panels]
    traces = []
    layout: Json = {"annotations": []}
    top = 1.0
    for suffix, effect, height in zip(["", *range(2, MAX_PANELS + 1)], panels, heights, strict=False):
        bottom = max(0, top - height / sum(heights))
        traces += [trace | {"yaxis": f"y{suffix}"} for trace in _build_traces(effect, findings, unscored_x)]
        layout[f"yaxis{suffix}"] = _build_axis(effect) | {"domain": [bottom + 0.015, top - 0.055]}
        verdict = f"explains {effect.importance:.0%}" if effect.importance >= MIN_IMPORTANCE else "has no clear effect"
        layout["annotations"].append(TOP_LEFT | {"text": f"<b>{_escape_text(effect.name)}</b> {verdict}", "y": top})
        top = bottom
    title = f'best score   <span style="color:{ORANGE}">◆ selected</span>  <span style="color:{GRAY}">● pruned</span>'
    if len(scores) < len(findings.trials):
        title += f'  <span style="color:{RED}">✕ diverged, or no score</span>'
    layout["xaxis"] = {"anchor": f"y{suffix}", "type": "log" if is_log else "linear", "title": {"text": title}}
    return _build_figure("Hyperparameter effects", traces, layout)


def _build_traces(effect: ParamEffect, findings: Findings, unscored_x: float) -> list[Json]:
    """Return one scatter trace per marker style. Trials without a score are drawn at `unscored_x`."""
    trials_by_style: dict[tuple[str, str], list[TrialInfo]] = {}
    for trial in reversed(effect.trials):
        style = ("circle", GRAY if trial.frozen.state.name == "PRUNED" else BLUE)
        if trial.number in findings.weights:
            style = ("diamond", ORANGE)
        trials_by_style.setdefault(style if math.isfinite(trial.score) else ("x", RED), []).append(trial)
    y_by_value = {value: index if effect.is_categorical else value for index, value in enumerate(effect.values)}
    return [
        {
            "x": [float(f"{min(trial.score, unscored_x):.5g}") for trial in trials],
            "y": [y_by_value[trial.frozen.params[effect.name]] for trial in trials],
            "text": [f"trial {trial.number}: {format_value(trial.score)}, {trial.stop_reason}" for trial in trials],
            "mode": "markers",
            "hoverinfo": "text",
            "cliponaxis": False,
            "showlegend": False,
            "marker": {"symbol": symbol, "color": color, "size": 8},
        }
        for (symbol, color), trials in trials_by_style.items()
    ]


def _build_axis(effect: ParamEffect) -> Json:
    axis = {"automargin": True, "zeroline": False, "tickfont": {"size": 11}}
    if effect.is_categorical:
        names = [_escape_text(format_value(value)) for value in effect.values]
        return axis | {"tickvals": list(range(len(names))), "ticktext": names, "range": [len(names) - 0.5, -0.5]}
    if not getattr(effect.trials[0].frozen.distributions[effect.name], "log", False):
        return axis | {"nticks": 4}
    high, *_, low = effect.values
    return axis | {"type": "log", "tickvals": [low, math.sqrt(low * high), high], "tickformat": ".2~g"}


def _build_figure(title: str, traces: list[Json], layout: Json) -> Json:
    style = {
        "title": {"text": f"<b>{title}</b>", "x": 0.02, "font": {"size": 20}},
        "font": {"color": TEXT_COLOR, "family": "Roboto, Helvetica, Arial, sans-serif"},
        "margin": {"l": 24, "r": 24, "t": 56, "b": 48},
    }
    return {"data": traces, "layout": style | layout}


def _escape_text(text: str) -> str:
    """Escape `text`, because Plotly interprets some HTML tags and entities in labels."""
    return html.escape(replace_unprintable(text), quote=False)
