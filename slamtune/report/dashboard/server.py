"""optuna-dashboard, extended with notes and figures. They are rendered per request, so they never slow a study."""

import json
import math
import re
import threading
from collections.abc import Callable
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import bottle
from optuna_dashboard import wsgi

from slamtune.checks import InputError
from slamtune.config.study import StudyConfig
from slamtune.report.charts import render_trial_chart
from slamtune.report.dashboard.figures import FIGURE_ID_PREFIX, Json, build_figures
from slamtune.report.dashboard.notes import escape_markdown, merge_note, render_study_note, render_trial_note
from slamtune.report.findings import Findings, StudyResult
from slamtune.report.trials import TrialInfo, compute_effects, rank_trials
from slamtune.storage.store import StudyStore
from slamtune.terminal import print_message

ResultLoader = Callable[[StudyStore], StudyResult]
STUDY_ROUTE = "/api/studies/<study_id:int>"
NAMING_PATH = re.compile(r"/api/studies(/-?\d+/rename)?")  # a POST to either path sets a study's name
IMPORTANCES_ROUTE = f"{STUDY_ROUTE}/param_importances"
SVG_HEADERS = {"Content-Type": "image/svg+xml; charset=utf-8", "Content-Security-Policy": "default-src 'none'"}


class DashboardView:
    """Renders the dashboard content of one slamtune study, which may be running."""

    def __init__(self, store: StudyStore, load_result: ResultLoader) -> None:
        self._store = store
        self._config = StudyConfig.from_store(store)
        self._load_result = load_result
        self._lock = threading.Lock()
        self._findings = Findings([])

    def get_findings(self) -> Findings:
        """Return the findings, cached until another trial finishes. Without a model, the summary says why."""
        with self._lock:
            trials = rank_trials(self._store.get_trials())
            if not self._findings.weights or len(self._findings.trials) != len(trials):
                try:
                    self._findings = Findings.from_result(self._load_result(self._store))
                except InputError as error:
                    self._findings = Findings([str(error)], trials)
            return self._findings

    def extend_response(self, response: Json, study_id: int) -> None:
        """Add notes, figures and trial attributes to optuna-dashboard's `response` for a study, in place."""
        findings = self.get_findings()
        trials = self._store.get_trials()
        response["note"]["body"] = merge_note(render_study_note(findings), response["note"]["body"])
        figures = [{"id": key, "graph_object": figure} for key, figure in build_figures(findings).items()]
        figures += [plot for plot in response["plotly_graph_objects"] if not plot["id"].startswith(FIGURE_ID_PREFIX)]
        response["plotly_graph_objects"] = figures
        columns = {column["key"]: column for column in response["union_user_attrs"]}
        records = {trial.number: record for trial in trials if (record := self._store.get_record(trial))}
        for record in records.values():
            for key in record.get_user_attributes(cross_validated=self._config.get_trial_spec(record).cross_validated):
                columns.setdefault(key, {"key": key, "sortable": key != "stop"})
        response["union_user_attrs"] = list(columns.values())
        for entry in response["trials"] + response["best_trials"]:
            if (number := entry["number"]) in records:
                self._extend_trial(entry, TrialInfo(trials[number], records[number]), study_id)

    def render_chart(self, number: int) -> str | None:
        """Render trial `number` as SVG, with the best trial for comparison; None if it has no checkpoint."""
        trials = self._store.get_trials()
        record = self._store.get_record(trials[number]) if number < len(trials) else None
        if record is None or not record.checkpoints:
            return None
        best = next((trial for trial in rank_trials(trials) if trial.record.step), None)
        if best and best.number != number and best.score <= record.best["score"]:
            return render_trial_chart(record, self._config.classes, (f"trial {best.number}", best.record))
        return render_trial_chart(record, self._config.classes)

    def _extend_trial(self, entry: Json, trial: TrialInfo, study_id: int) -> None:
        """Update a trial's `entry` in the response.

        A pruned trial gets its best score, where `Study.optimize` stores the last. An infinite value is removed,
        because it would empty the plots of all other trials.
        """
        chart_url = f"/slamtune/{study_id}/{trial.number}.svg?step={trial.record.step}"
        cross_validated = self._config.get_trial_spec(trial.record).cross_validated
        note = render_trial_note(trial, chart_url, cross_validated=cross_validated)
        entry["note"]["body"] = merge_note(note, entry["note"]["body"])
        added = trial.record.get_user_attributes(cross_validated=cross_validated)
        stored = [attribute for attribute in entry["user_attrs"] if attribute["key"] not in added]
        entry["user_attrs"] = [{"key": key, "value": str(value)} for key, value in added.items()] + stored
        if entry["state"] == "Pruned":
            entry["values"] = [trial.score]
        if entry.get("values") in (["inf"], [math.inf]):
            del entry["values"]


def require_study_name() -> None:
    """Reject a request that sets a blank `study_name`, with the error format of optuna-dashboard."""
    if bottle.request.method == "POST" and NAMING_PATH.fullmatch(bottle.request.path):
        study_name = (bottle.request.json or {}).get("study_name")
        if not isinstance(study_name, str) or not study_name.strip():
            body = json.dumps({"reason": "The study name is empty. Enter a name."})
            raise bottle.HTTPResponse(body, 400, content_type="application/json")


def create_app(store: StudyStore, load_result: ResultLoader) -> bottle.Bottle:
    """Create the WSGI app for all studies in the database of `store`. Those not made by slamtune are unchanged."""
    app: Any = wsgi(store.storage, store.artifacts)
    base_handlers = {route.rule: route.callback for route in app.routes if route.method == "GET"}
    views: dict[tuple[int, str], DashboardView] = {}  # by ID and name, because SQLite reuses a deleted study's ID
    app.add_hook("before_request", require_study_name)

    def find_view(study_id: int) -> DashboardView | None:
        try:
            name = store.storage.get_study_name_from_id(study_id)
        except KeyError:
            return None
        if (study_id, name) not in views:
            study_store = store.open_sibling(name)
            if study_store.load_config():
                views[study_id, name] = DashboardView(study_store, load_result)
        return views.get((study_id, name))

    @app.get(STUDY_ROUTE)
    def get_study(study_id: int) -> Json:
        response = base_handlers[STUDY_ROUTE](study_id)
        try:
            if bottle.response.status_code == 200 and (view := find_view(study_id)):
                view.extend_response(response, study_id)
        except Exception as error:  # for example an unreachable bucket: the trials can still be shown
            reason = escape_markdown(f"slamtune cannot explain this study. {type(error).__name__}: {error}")
            response["note"]["body"] = merge_note(reason, response["note"]["body"])
        return response

    @app.get(IMPORTANCES_ROUTE)
    def get_importances(study_id: int) -> Json:
        effects = compute_effects(rank_trials(store.storage.get_all_trials(study_id, deepcopy=False)))
        importances = [{"name": effect.name, "importance": effect.importance} for effect in effects]
        return {"param_importances": [importances]} if effects else base_handlers[IMPORTANCES_ROUTE](study_id)

    @app.hook("after_request")
    def keep_response_body() -> None:
        """Replace status 204. After saving a note or failing a trial, the frontend treats no body as an error."""
        if bottle.response.status_code == 204:
            bottle.response.status = 200

    @app.get("/slamtune/<study_id:int>/<number:re:[0-9]+>.svg")
    def get_chart(study_id: int, number: str) -> bottle.HTTPResponse:
        view = find_view(study_id)
        chart = view and view.render_chart(int(number))
        return bottle.HTTPResponse(chart, headers=SVG_HEADERS) if chart else bottle.HTTPError(404)

    return app


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _SilentRequestHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """Log nothing."""


def create_server(app: bottle.Bottle, port: int) -> WSGIServer:
    """Bind `app` to 127.0.0.1 only, because it has no authentication and can delete studies."""
    try:
        return make_server("127.0.0.1", port, app, _Server, _SilentRequestHandler)
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None


def serve_dashboard(store: StudyStore, port: int, load_result: ResultLoader) -> None:
    """Serve the dashboard until the process is interrupted."""
    store.update_links()
    store = StudyStore(store.study, store.location, store.previous)  # a format 1 study has only now received its ID
    with create_server(create_app(store, load_result), port) as server:
        print_message(f"The dashboard is at http://127.0.0.1:{server.server_port}/ (press Ctrl-C to stop)")
        server.serve_forever()
