"""What a user edits in the dashboard: study names, and the text of notes."""

import json
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from slamtune.report.dashboard.notes import GUIDE, RULE, merge_note
from tests.helpers import run_short_study
from tests.test_dashboard import serve_in_thread

OLD_TEXT = "## Heading\n\nChose trial 0.\n\n| a |\n|:--|\n| 1 |"
NEW_TEXT = "## Heading\n\nChose trial 5."


def send_request(base_url, method, path, body=None):
    """Return the status and the JSON body of the response."""
    connection = HTTPConnection(urlsplit(base_url).netloc)
    try:
        connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


@pytest.mark.parametrize("path", ["/api/studies", "/api/studies/1/rename"])
def test_a_blank_study_name_is_rejected(features, path):
    storage = run_short_study(features, "linear", n_trials=1).study._storage
    with serve_in_thread("study") as base_url:
        for name in ("", " \t", "\u3000", None):
            response = send_request(base_url, "POST", path, {"study_name": name, "directions": ["minimize"]})
            assert response == (400, {"reason": "The study name is empty. Enter a name."})
        assert [study.study_name for study in storage.get_all_studies()] == ["study"]
        assert send_request(base_url, "POST", path, {"study_name": "new", "directions": ["minimize"]})[0] == 201
    assert "new" in [study.study_name for study in storage.get_all_studies()]


def test_text_around_the_generated_note_of_a_study_and_a_trial_survives_a_resume(features):
    run_short_study(features, "linear", n_trials=1)
    with serve_in_thread("study") as base_url:
        study = send_request(base_url, "GET", "/api/studies/1")[1]
        trial = study["trials"][0]
        for path, note in (("note", study["note"]), (f"{trial['trial_id']}/note", trial["note"])):
            edited = {"version": note["version"] + 1, "body": f"Above.\n{note['body']}Below."}
            assert send_request(base_url, "PUT", f"/api/studies/1/{path}", edited)[0] == 200
    run_short_study(features, "linear", n_trials=2)
    with serve_in_thread("study") as base_url:
        study = send_request(base_url, "GET", "/api/studies/1")[1]
    for note in (study["note"], study["trials"][0]["note"]):
        assert note["body"].startswith("Above.\n\n#")
        assert note["body"].endswith(f"{RULE}\n\nBelow.")
    assert study["note"]["body"].count("Chose trial") == 1


def test_a_line_inserted_anywhere_is_kept_once_and_old_generated_lines_are_removed():
    lines = merge_note(OLD_TEXT, "").split("\n")
    for index in range(len(lines) + 1):
        note = merge_note(NEW_TEXT, "\n".join([*lines[:index], "My line.", *lines[index:]]))
        assert note.replace("My line.", "").strip() == merge_note(NEW_TEXT, "").strip()
        assert note.count("My line.") == 1
        assert merge_note(NEW_TEXT, note) == note


def test_an_edited_line_is_kept_below_the_rule():
    edited = merge_note(OLD_TEXT, "").replace("trial 0.", "trial 0. Why?")
    assert merge_note(NEW_TEXT, edited) == merge_note(NEW_TEXT, "") + "Chose trial 0. Why?\n\n"


def test_user_text_that_repeats_generated_lines_is_kept():
    table = "| mine |\n|:--|\n| 1 |\n\n"
    footer = f"    indented code\n\n{RULE}\n\n{table}"
    stored = table + merge_note(OLD_TEXT, "") + footer
    assert merge_note(NEW_TEXT, stored) == table + merge_note(NEW_TEXT, "") + footer


@pytest.mark.parametrize("generated", [GUIDE, f"## What this study found\n\nOld.\n\n{GUIDE}", "### Running"])
def test_a_note_of_an_earlier_release_keeps_the_text_above_and_below(generated):
    note = merge_note(NEW_TEXT, f"Above.\n{generated}\n\n{RULE}\n\nBelow.")
    assert note == f"Above.\n\n{merge_note(NEW_TEXT, '')}Below."
