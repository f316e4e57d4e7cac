"""The HTML report, the plots, hyperparameter importance, and the dashboard's API responses."""

import base64
import io
import json
import math
import re
from html.parser import HTMLParser
from pathlib import Path
from wsgiref.util import setup_testing_defaults
from xml.etree import ElementTree

import numpy as np
import optuna
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState, create_trial
from optuna_dashboard import get_note, save_note
from optuna_dashboard._custom_plot_data import get_plotly_graph_objects
from PIL import Image

import slamtune
from slamtune.report.charts import compute_ticks, render_trial_chart
from slamtune.report.dashboard.figures import build_figures
from slamtune.report.dashboard.notes import RULE, escape_markdown
from slamtune.report.dashboard.server import create_app
from slamtune.report.findings import Accuracy, Findings
from slamtune.report.plots import plot_study
from slamtune.report.samples import SampleRenderer
from slamtune.report.trials import TrialInfo, compute_effects
from slamtune.storage.files import SIGNATURE
from slamtune.storage.location import Location
from slamtune.storage.record import TrialRecord
from slamtune.storage.store import StudyStore
from tests.helpers import generate_blobs, generate_stripes, hide_labels, run_python, run_short_study

CLASSICAL_OPTIONS = {"algorithm": ["linear", "kernel"], "steps": None, "checkpoints": None}


class ParsedHtml(HTMLParser):
    """The tags, table rows and text of an HTML string."""

    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.rows = []
        self.text = ""
        self._in_cell = False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._in_cell = False

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


class LastStepPruner(optuna.pruners.BasePruner):
    """Prunes every trial but the first, at the last step before it would finish."""

    def prune(self, study, trial):
        return trial.number > 0 and trial.last_step == 15


def compute_increasing_score(outputs):
    """Return a score that gets worse with training, so that a trial's last checkpoint is not its best."""
    return 1 + float(outputs.probe_probabilities.max(1).values.mean())


def parse_report(result, data=None):
    result.report("report.html", data)
    return ParsedHtml(Path("report.html").read_text("utf-8"))


def make_checkpoint(step, score, class_fractions=(0.5, 0.5)):
    metrics = dict.fromkeys(["labeled_margin", "unlabeled_margin", "mask_rate"], 0.5)
    return {"step": step, "score": score, "class_shares": list(class_fractions), **metrics}


def make_trial(score, algorithm="a", **params):
    distributions = {
        name: CategoricalDistribution([value]) if isinstance(value, str) else FloatDistribution(0, 99)
        for name, value in params.items()
    }
    record = TrialRecord(algorithm=algorithm, checkpoints=[make_checkpoint(5, score)] if score else [], stop="diverged")
    return TrialInfo(create_trial(state=TrialState.PRUNED, params=params, distributions=distributions), record)


def open_app(directory=None, storage=None, name=None):
    return create_app(StudyStore.open(Location.find(directory, storage, name)), slamtune.Result)


def get_json(app, path):
    """Return the JSON response of the WSGI `app`; None unless its status is 200."""
    environment = {"PATH_INFO": path}
    setup_testing_defaults(environment)
    statuses = []
    body = b"".join(app(environment, lambda status, *_: statuses.append(status)))
    return json.loads(body) if statuses == ["200 OK"] else None


def test_importance_is_the_fraction_of_rank_variance_explained_beyond_chance():
    # The ranks are 1, 2, 3 and, tied for last, 5, 5, 5. Their sum of squares is 15.5, of which 2 is within the rates.
    trials = [make_trial(score, rate="low", other=other) for score, other in [(1.0, "x"), (1.1, "y"), (90.0, "x")]]
    trials += [make_trial(None, rate="high", other=other) for other in "xyx"]
    rate, other = compute_effects(trials)
    assert (rate.name, rate.best_value, rate.importance) == ("rate", "low", pytest.approx((13.5 - 2 / 4) / 15.5))
    assert other.importance == 0


def test_the_only_varying_hyperparameter_has_importance_one():
    effects = compute_effects([make_trial(1.0, only="a"), make_trial(2.0, only="b")])
    assert [effect.importance for effect in effects] == [1]


def test_importance_detects_an_interior_optimum_and_ignores_noise():
    values = np.random.default_rng(0).uniform(0, 99, (200, 2))
    trials = [make_trial(1 + abs(a - 50), a=a, b=b) for a, b in values]
    relevant, noise = compute_effects(sorted(trials, key=lambda trial: trial.score))
    assert relevant.name == "a"
    assert relevant.importance > 0.6
    assert noise.importance < 0.05


@given(st.floats(-1e30, 1e30, width=64, allow_subnormal=False), st.floats(0, 1e30))
def test_two_to_seven_ticks_enclose_the_range(low, span):
    high = low + span
    ticks = compute_ticks(low, high)
    tolerance = 1e-6 * (ticks[1] - ticks[0])
    assert 2 <= len(ticks) <= 7
    assert tolerance > 0
    assert ticks[0] - tolerance <= low
    assert high <= ticks[-1] + tolerance


@given(st.lists(st.text(st.characters(), min_size=1), min_size=2, max_size=50), st.integers(0, 30))
def test_a_trial_chart_is_well_formed_xml_with_every_full_class_name(classes, step_count):
    fractions = np.full(len(classes), 1 / len(classes))
    steps = range(1, step_count + 1) if step_count else [0]
    checkpoints = [make_checkpoint(step, 2.0 if step % 2 else math.inf, fractions) for step in steps]
    chart = render_trial_chart(TrialRecord(checkpoints=checkpoints), classes)
    text = "".join(ElementTree.fromstring(chart.encode()).itertext())
    assert all(re.sub(r"\W", "", name) in re.sub(r"\W", "", text) for name in classes)


def test_text_is_escaped_in_markdown_and_in_plotly_figures():
    assert escape_markdown("<b>*a*|[b](c)\n\n# d") == r"\<b\>\*a\*\|\[b\]\(c\) \# d"
    assert not re.search(r"www\\?\.|:\\?/|@\w", escape_markdown("www.example.com https://example.com a@example.com"))
    name = "<a href='//example.com'>a</a>"
    trials = [make_trial(1.0, name, algorithm_=name), make_trial(None, algorithm_="b")]
    figures = build_figures(Findings([name], trials))
    assert len(figures) == 2
    assert all("<a " not in figure and "&lt;a " in figure for figure in figures.values())


def test_the_report_shows_rounds_confusion_matrix_suspects_and_ensemble():
    x, y, y_true = generate_blobs()
    run_short_study(slamtune.Data.from_arrays(x, y), **CLASSICAL_OPTIONS)
    y = hide_labels(y_true, 8)
    y[0] = 1
    data = slamtune.Data.from_arrays(x, y)
    result = run_short_study(data, **CLASSICAL_OPTIONS)
    rows = parse_report(result, data).rows
    assert [row[:2] for row in rows[1:3]] == [["Round 1: 12 labels", "100%"], ["Round 2: 24 labels", "96%"]]
    assert ["1", "1", "8", "", "89%"] in [row[:5] for row in rows]
    assert [row[2:4] for row in rows if row[0] == "1" and row[1].startswith("0 (")] == [["0", f"{x[0, 0]:.5g}"]]
    for number, algorithm in result.members[["trial", "algorithm"]].to_numpy():
        assert [str(number), algorithm] in [row[:2] for row in rows]
    typical_rows = [int(row[2]) for row in rows if row[0] == "typical"]
    assert y_true[typical_rows].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert (y[typical_rows] == -1).all()


@pytest.mark.parametrize(("comparison", "expected"), [((0.96, 0.94), [0.87, 0.96, 0.94]), ((0.87, 0.8), [0.87, 0.8])])
def test_the_supervised_baseline_follows_an_accuracy_on_the_same_labels(comparison, expected):
    findings = Findings([], rounds=[Accuracy("Round 1", 0.87, 0.75, 1.0)], comparison=comparison)
    assert [accuracy.value for accuracy in findings.accuracies] == expected


def test_samples_are_reported_only_with_data_and_never_stored_in_the_study(tmp_path):
    y_true = np.arange(40) % 2
    phrases = ["refund my card", "reset my login"]
    texts = [f"<script>zebra{row}</script> {phrases[label]}" for row, label in enumerate(y_true)]
    data = slamtune.Data.from_texts(texts, hide_labels(y_true))
    result = run_short_study(data, model="tfidf", **CLASSICAL_OPTIONS)
    without_data = parse_report(result)
    with_data = parse_report(result, data)
    assert "zebra" not in without_data.text
    assert sum(text in with_data.text for text in texts) == 12
    assert ("meta", {"name": "generator", "content": SIGNATURE}) in without_data.tags
    assert "script" not in dict(with_data.tags)
    assert not any(b"</script> re" in path.read_bytes() for path in (tmp_path / "study").rglob("*.*"))
    with pytest.raises(slamtune.InputError, match="it has features, and the study has texts"):
        parse_report(result, slamtune.Data.from_arrays(*generate_blobs()[:2]))


def test_the_report_embeds_images_losslessly(images):
    report = parse_report(run_short_study(images, n_trials=1), images)
    payloads = [attributes["src"].partition("base64,")[2] for name, attributes in report.tags if name == "img"]
    thumbnails = [np.asarray(Image.open(io.BytesIO(base64.b64decode(payload)))) for payload in payloads]
    assert thumbnails
    assert all((generate_stripes()[0] == thumbnail).all((1, 2)).any() for thumbnail in thumbnails)
    assert "Accuracy is unknown" in report.text


def test_a_signal_plot_keeps_a_one_sample_spike():
    x = np.zeros((4, 5000), np.float32)
    x[:, 2501] = [1, 2, 3, 4]
    rows = np.arange(4)
    renderer = SampleRenderer(slamtune.Data.from_arrays(x, [0, 1, -1, -1], kind="signals"), rows, rows)
    assert "76,2 76,54" in renderer.render_tiles(rows[:1])


def test_table_rows_are_decoded_to_their_original_values():
    frame = pd.DataFrame(
        {
            "price": [1234.5, 0, -20.25, None, 7],
            "tier": ["gold", "free", "gold", "free", "<b>"],
            "weight": ["3 kg", "12 kg", "5 kg", "40 kg", "1 kg"],
            "when": ["2024-03-01", "2021-12-31", "2024-02-29", "2023-07-04", "2022-01-01"],
        }
    )
    data = slamtune.Data.from_table(frame.assign(y=["a", "b", "a", None, None]), "y")
    rows = np.arange(5)
    header, *body = ParsedHtml(SampleRenderer(data, rows, rows % 2).render_table(rows, [], [[]] * 5)).rows
    expected = frame.assign(price=["1234.5", "0", "-20.25", "", "7"])
    assert pd.DataFrame(body, columns=header)[frame.columns].to_numpy().tolist() == expected.to_numpy().tolist()


def test_a_pruned_trial_stores_its_best_score_without_affecting_the_sampler(features, monkeypatch):
    options = {"score": compute_increasing_score, "pruner": LastStepPruner(), "n_trials": 9}
    result = run_short_study(features, **options)
    trials = result.study.trials
    pruned = [trial for trial in trials if trial.state == TrialState.PRUNED]
    assert pruned
    assert all(trial.value < trial.intermediate_values[15] for trial in pruned)
    assert [trial.value for trial in trials] == result.trials["score"].tolist()
    assert result.study.best_trial.number == result.best_trial

    def tell_through_optuna(store, trial, state, value):
        store.study.tell(trial, value if state == TrialState.COMPLETE else None, state)

    monkeypatch.setattr(StudyStore, "finish_trial", tell_through_optuna)
    expected = run_short_study(features, directory="reference", **options).study.trials
    assert [(trial.params, trial.state) for trial in trials] == [(trial.params, trial.state) for trial in expected]


def test_the_dashboard_annotates_an_objective_study_and_not_a_third_party_study(features):
    url = "sqlite:///studies.db"
    user_note = "My own note. " * 400
    sampler = optuna.samplers.RandomSampler(0)
    study = optuna.create_study(storage=url, study_name="objective", pruner=LastStepPruner(), sampler=sampler)
    save_note(study, user_note)
    objective = slamtune.Objective(features, "fixmatch", steps=20, checkpoints=4, score=compute_increasing_score)
    study.optimize(objective, n_trials=4)
    optuna.create_study(storage=url).optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    app = open_app(storage=url, name="objective")

    annotated = get_json(app, "/api/studies/1")
    assert "Chose trial" in annotated["note"]["body"]
    assert annotated["note"]["body"].endswith(f"{RULE}\n\n{user_note}")
    assert "Pruned" in [trial["state"] for trial in annotated["trials"]]
    best_scores = [[min(trial.intermediate_values.values())] for trial in study.trials]
    assert [trial["values"] for trial in annotated["trials"]] == best_scores

    third_party = get_json(app, "/api/studies/2")
    assert not third_party["note"]["body"]
    assert not third_party["plotly_graph_objects"]
    assert get_json(app, "/api/studies/2/param_importances")["param_importances"][0][0]["name"] == "x"
    assert not any(get_json(app, path) for path in ["/api/studies/3", "/slamtune/1/4.svg", "/slamtune/2/0.svg"])


def test_the_dashboard_reports_that_every_trial_diverged(features):
    with pytest.raises(slamtune.InputError):
        run_short_study(features, space={"learning_rate": 1e30})
    study = get_json(open_app("study"), "/api/studies/1")
    assert "None of the 2 trials reached a checkpoint" in study["note"]["body"]
    assert all("diverged" in trial["note"]["body"] and "values" not in trial for trial in study["trials"])


def test_long_notes_and_figures_are_stored_in_chunks_within_the_mysql_limit():
    study = optuna.create_study()
    store = StudyStore(study, Location(None, ""))
    for length in (70_000, 10):
        store.update_dashboard(lambda stored, length=length: "😀" * length, {"a": '"' * length})
        stored = store.storage.get_study_system_attrs(study._study_id)
        assert get_note(study) == "😀" * length
        assert get_plotly_graph_objects(stored) == {"a": '"' * length}
        assert max(len(json.dumps(value)) for value in stored.values()) <= 65_535


def test_tuning_imports_no_plotting_library():
    script = """
import sys, slamtune
from tests.helpers import generate_blobs, run_short_study
run_short_study(slamtune.Data.from_arrays(*generate_blobs()[:2]))
print({'matplotlib', 'plotly', 'optuna_dashboard'} & set(sys.modules))
"""
    assert run_python("-c", script) == "set()\n"


def test_the_dashboard_shows_the_trials_and_the_error_if_artifacts_are_missing(features, tmp_path):
    run_short_study(features)
    app = open_app("study")
    next((tmp_path / "study").glob("artifacts/settings-*")).unlink()
    study = get_json(app, "/api/studies/1")
    assert len(study["trials"]) == 2
    assert "is missing or damaged" in study["note"]["body"]


@pytest.mark.parametrize("steps", [[0], [5, 10]])
def test_the_plot_shows_every_full_class_name(steps):
    classes = ["$\\oops$", "a long name " * 6 + "and its end", *(f"класс {index}" for index in range(48))]
    checkpoints = [make_checkpoint(step, 2.0, [0.02] * 50) for step in steps]
    records = {0: TrialRecord(algorithm="a"), 1: TrialRecord(algorithm="b", checkpoints=checkpoints)}
    figure = plot_study(records, 1, classes)
    figure.savefig(io.BytesIO(), dpi=30)
    assert [label.get_text().replace("\n", " ") for label in figure.axes[-1].get_yticklabels()] == classes
