"""The dashboard and the report, as a browser shows them."""

import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import optuna
import psutil
import pytest
from optuna.trial import TrialState
from optuna_dashboard import wsgi
from playwright.sync_api import expect, sync_playwright

import slamtune
from slamtune.report.dashboard.server import create_app, create_server
from slamtune.storage.location import Location
from slamtune.storage.store import StudyStore
from studies.postgres import PASSWORD
from tests.helpers import generate_blobs, run_short_study, start_python

MARKUP = "<img src=x onerror=document.title='hacked'>"
CLASS_NAMES = [MARKUP, "**請求書の支払いに関するお問い合わせ** $a$ www.example.com", "a long name " * 4 + "and its end"]
DIVERGING_SPACE = {"learning_rate": [0.03, 1e6]}
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
SUMMARY_FIGURE = '[id="user-defined-plot:slamtune-outcome"]'
EFFECTS_FIGURE = '[id="user-defined-plot:slamtune-settings"]'


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    """A browser page that can reach only 127.0.0.1. A JavaScript error fails the test."""
    errors = []
    with browser.new_context() as context:
        context.route(lambda target: not target.startswith("http://127.0.0.1:"), lambda route: route.abort())
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
        assert page.title() != "hacked"
        assert errors == []


@pytest.fixture(scope="module")
def data_with_special_names():
    x, y, _ = generate_blobs()
    return slamtune.Data.from_arrays(x, np.array([*CLASS_NAMES, None], dtype=object)[y])


@pytest.fixture(scope="module")
def default_result(data_with_special_names, tmp_path_factory):
    directory = tmp_path_factory.mktemp("default")
    return slamtune.tune(data_with_special_names, n_trials=6, directory=directory, progress=False)


@contextmanager
def serve_in_thread(directory, plain=False):
    """Yield the URL of `slamtune dashboard`, or of the unmodified optuna-dashboard if `plain`."""
    store = StudyStore.open(Location.find(directory, None, None))
    with create_server(wsgi(store.storage) if plain else create_app(store, slamtune.Result), 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def wait_for_traces(page, selector):
    """Return the traces of a Plotly figure, as soon as it has any."""
    page.wait_for_selector(f"{selector} .main-svg")
    for _ in range(600):
        if traces := page.eval_on_selector(selector, "figure => figure.data"):
            return traces
        page.wait_for_timeout(100)
    raise AssertionError(f"{selector} stays empty")


def open_tab(page, name):
    """Navigate by clicking, which does not reload the dashboard's script."""
    page.get_by_role("link", name=name).or_(page.get_by_role("button", name=name)).first.click()


@pytest.mark.filterwarnings("ignore:Some regimes")
@pytest.mark.parametrize("plain", [False, True], ids=["slamtune dashboard", "optuna-dashboard"])
def test_a_default_study_shows_the_selected_model_and_its_accuracy(page, default_result, plain):
    with serve_in_thread(default_result.directory, plain) as base_url:
        page.goto(f"{base_url}dashboard/studies/1")
        expected = f"Chose a weighted ensemble of {len(default_result.members)} of 6 trials"
        expect(page.locator(SUMMARY_FIGURE)).to_contain_text(expected)
        [points] = wait_for_traces(page, SUMMARY_FIGURE)
        assert points["y"] == ["Round 1: 12 labels", "Supervised-only"]
        assert points["x"][0] == default_result.estimate.accuracy
        assert sum(len(trace["x"]) for trace in wait_for_traces(page, EFFECTS_FIGURE) if trace["yaxis"] == "y") == 6
        expect(page.get_by_text(CLASS_NAMES[1]).first).to_be_visible()
        open_tab(page, "Note")
        for line in [*default_result.summary().splitlines()[:3], "Do not trust Contour"]:
            expect(page.get_by_text(line)).to_be_visible()
        if not plain:
            open_tab(page, "Trials (List)")
            expect(page.get_by_role("heading", name="Finished: fitted without training steps")).to_be_visible()
            expect(page.get_by_text("held_out_error")).to_be_visible()


def test_diverged_and_pruned_trials_are_shown_on_postgresql_with_s3(page, postgres, bucket, data_with_special_names):
    url = postgres.create_database()
    options = {"storage": url, "artifacts": bucket, "name": MARKUP, "space": DIVERGING_SPACE}
    result = run_short_study(data_with_special_names, n_trials=10, steps=40, **options)
    trials = result.trials.set_index("trial")
    diverged = trials.index[trials["stop"] == "diverged"]
    pruned = trials.index[trials["stop"] == "behind its peers"]
    server = start_python("-m", "slamtune", "dashboard", url, "--port", 0, stderr=subprocess.PIPE)
    try:
        base_url = next(word for word in server.stderr.readline().split() if word.startswith("http://127.0.0.1:"))
        assert PASSWORD not in " ".join(psutil.Process(server.pid).cmdline())
        page.goto(f"{base_url}dashboard/studies/1")
        expect(page.get_by_text(MARKUP).first).to_be_visible()
        expect(page.locator(SUMMARY_FIGURE)).to_contain_text(f"Chose trial {result.best_trial} of 10")
        expect(page.locator(EFFECTS_FIGURE)).to_contain_text("learning_rate explains")
        traces = wait_for_traces(page, EFFECTS_FIGURE)
        [crosses] = [trace for trace in traces if (trace["marker"]["symbol"], trace["yaxis"]) == ("x", "y")]
        assert len(crosses["x"]) == len(diverged) > 0
        [bars] = wait_for_traces(page, "#graph-hyperparameter-importances")
        assert dict(zip(bars["y"], bars["x"], strict=True))["learning_rate"] == max(bars["x"]) > 0.4

        open_tab(page, "Analytics")
        assert max(wait_for_traces(page, "#plot-edf-0")[0]["x"]) == pytest.approx(trials["score"].max())
        open_tab(page, "Smart Selection")
        scores = wait_for_traces(page, "#plot-parallel-coordinate")[0]["dimensions"][0]["values"]
        assert sorted(scores) == sorted(trials["score"].dropna())

        open_tab(page, "Trials (List)")
        page.get_by_text(f"Trial {diverged[0]}", exact=True).click()
        expect(page.get_by_role("heading", name="diverged")).to_be_in_viewport()
        page.get_by_text(f"Trial {pruned[0]}", exact=True).click()
        expect(page.get_by_role("heading", name="behind its peers")).to_be_in_viewport()
        expect(page.get_by_text(str(trials["score"][pruned[0]]), exact=True)).to_be_visible()
        chart = page.get_by_alt_text("Trial metrics")
        expect(chart).to_have_js_property("naturalWidth", 900)
        chart.click()
        for name in ["Score (lower is better)", f"trial {result.best_trial}", *CLASS_NAMES]:
            expect(page.get_by_text(name)).to_be_visible()
    finally:
        server.terminate()
        server.communicate()


def test_a_study_resumes_after_failing_a_trial_editing_its_note_and_renaming_it(page, images):
    class DashboardEditingPruner(optuna.pruners.NopPruner):
        def prune(self, study, trial):
            if (trial.number, trial.last_step) == (1, 5):
                with serve_in_thread("study") as base_url:
                    page.goto(f"{base_url}dashboard/studies/1/trials?numbers=1")
                    expect(page.get_by_role("heading", name="Running, past step 5")).to_be_visible()
                    expect(page.get_by_text("Its training error is")).to_be_visible()
                    with page.expect_response("**/tell"):
                        page.get_by_role("button", name="Fail Trial").click()
                    open_tab(page, "Note")
                    expect(page.get_by_text("Chose trial 0 of 1")).to_be_visible()
                    page.get_by_test_id("EditIcon").click()
                    editor = page.locator("textarea").first
                    editor.fill(editor.input_value() + "Ask about row 7.")
                    page.get_by_role("button", name="Save").click()
                    expect(page.get_by_text("Success to save the note")).to_be_visible()
            return False

    first = run_short_study(images, pruner=DashboardEditingPruner())
    assert [trial.state for trial in first.study.trials] == [TrialState.COMPLETE, TrialState.FAIL, TrialState.COMPLETE]
    with serve_in_thread("study") as base_url:
        page.goto(f"{base_url}dashboard")
        page.get_by_label("rename study").click()
        page.get_by_role("dialog").get_by_role("textbox").fill("stripes")
        page.evaluate("new Promise(done => setTimeout(done, 1000))")  # the field is debounced
        with page.expect_response("**/rename") as renamed:
            page.get_by_role("button", name="Rename", exact=True).click()
        assert slamtune.load("study").summary() == first.summary()
        assert run_short_study(images, n_trials=3).study.study_name == "stripes"
        page.goto(f"{base_url}dashboard/studies/{renamed.value.json()['study_id']}/note")
        expect(page.get_by_text("Ask about row 7.")).to_have_count(1)
        expect(page.get_by_text("Chose trial")).to_have_count(1)
        expect(page.get_by_text("Chose trial")).to_contain_text("of 3")


def test_the_report_makes_no_requests_escapes_text_and_scopes_its_css(page, default_result, data_with_special_names):
    default_result.report("report.html", data_with_special_names)
    host_html = "<h1 id=a>a</h1><table><tr><td id=b class=count>b</td></tr></table><p id=c class=muted>c</p>"
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    style_query = (
        "[a, b, c, document.body].map(e => ['font', 'color', 'margin', 'padding'].map(k => getComputedStyle(e)[k]))"
    )
    page.set_content(f"<!doctype html>{host_html}<div id=cell></div>")
    before = page.evaluate(style_query)
    page.evaluate("html => cell.innerHTML = html", Path("report.html").read_text("utf-8"))
    assert page.evaluate(style_query) == before
    assert not requests
    for name in CLASS_NAMES:
        expect(page.locator("summary").get_by_text(name, exact=True)).to_be_visible()
    assert page.locator("img, script, a").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
