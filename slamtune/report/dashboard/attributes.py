"""What a study stores for optuna-dashboard. It is kept small, because a trial can take less time than ten writes."""

import warnings

import optuna

from slamtune.config.study import StudyConfig
from slamtune.data.preprocessor import format_list
from slamtune.report.dashboard.figures import build_figures
from slamtune.report.dashboard.notes import GUIDE, merge_note, render_study_note
from slamtune.report.findings import Findings, StudyResult
from slamtune.report.markup import replace_unprintable
from slamtune.storage.store import StudyStore


def describe_study(store: StudyStore, config: StudyConfig) -> None:
    """Store the metric name, the guide note and the user attributes of a study.

    Lists are stored as strings, because the dashboard shows the non-ASCII characters of a list as escape sequences.
    """
    study = store.study
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        if not study.metric_names:
            study.set_metric_names([config.score])
    store.update_dashboard(lambda stored: merge_note(GUIDE, stored), {})
    lists: dict[str, list] = {"algorithm": config.algorithm, "model": config.selected_models, "classes": config.classes}
    texts = {key: format_list(list(map(replace_unprintable, values)))[:1000] for key, values in lists.items()}
    stored = study.user_attrs
    for key, value in (texts | {"steps": config.steps}).items():
        if key not in stored:
            study.set_user_attr(key, value)


def describe_result(store: StudyStore, result: StudyResult) -> None:
    """Store the note and the figures of `result`, which the plain `optuna-dashboard` command then shows."""
    findings = Findings.from_result(result)
    store.update_dashboard(lambda stored: merge_note(render_study_note(findings), stored), build_figures(findings))
