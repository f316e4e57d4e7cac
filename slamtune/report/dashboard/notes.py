"""The dashboard's notes, in Markdown.

A note's HASH_LIST is a Markdown link definition, which is not rendered. It lists a hash of each line that slamtune
generated. Earlier releases stored no such list: LEGACY_START matches the first generated line of their notes.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

from slamtune.report.findings import Findings
from slamtune.report.markup import replace_unprintable
from slamtune.report.trials import MIN_IMPORTANCE, NO_EFFECTS, TrialInfo, format_value
from slamtune.storage.record import FAILURES, StopReason

RULE = "*slamtune writes what is above this line. Your own notes go below it.*"
HASH_LIST = re.compile(r"^\[slamtune\]: #([0-9a-f.]+)$", re.MULTILINE)
LEGACY_START = re.compile(
    r"^(## What this study found|#{2,3} Reading this study|slamtune cannot explain this study"
    r"|### (Finished|Stopped|Failed|Running|Waiting|Complete|Pruned))",
    re.MULTILINE,
)
STOP_EXPLANATIONS: dict[str | None, str] = {
    StopReason.EARLY_STOPPED: "Early stopping: several consecutive checkpoints scored worse than its best one.",
    StopReason.PRUNED: "The pruner compared its latest score with those of other trials at the same step.",
    StopReason.DIVERGED: "Its loss or outputs became NaN or infinite. A lower learning rate usually helps.",
    StopReason.OUT_OF_MEMORY: "A smaller batch size or model may fit in memory.",
    StopReason.KILLED: "The operating system may have killed the worker processes because memory ran out.",
}
GUIDE = """\
### Reading this study

**Lower is better.** A trial's value is the score of its best checkpoint. It is computed from the training data alone
and ranks the trials of this study; it is not an error rate.

**Do not trust Contour**, under Analytics: once a trial is pruned, it draws scores at other trials' points. Rank omits
pruned trials, and no plot there shows diverged ones. Use "Hyperparameter effects" on the History page, which shows all
trials. Hyperparameter Importance includes them only under `slamtune dashboard`, which also adds a note to each trial
and keeps this note up to date.

| attribute&emsp;&emsp;&emsp;&emsp;&emsp;&emsp; | meaning |
|:--|:--|
| `held_out_error` | the out-of-fold error rate on the labeled samples |
| `training_error` | the error rate on the labels that it trained on: usually 0, whatever its test accuracy |
| `margin` | the classification margin on the labeled samples |
| `spread` | 1 for confident predictions that use every class; lower as predictions collapse onto fewer classes |
| `mask_rate` | the fraction of unlabeled samples whose pseudo-label passes the confidence threshold |
| `slam` | the SLAM score as published |"""


def render_study_note(findings: Findings) -> str:
    parts = ["## Study summary", *map(escape_markdown, findings.summary)]
    if findings.effects:
        important = [effect for effect in findings.effects if effect.importance >= MIN_IMPORTANCE]
        names = ", ".join(f"{effect.name} ({effect.importance:.0%})" for effect in important)
        text = f"Hyperparameter importance, as the explained fraction of the variance in trial ranks: {names}."
        parts.append(escape_markdown(text if important else NO_EFFECTS))
    if len(findings.rounds) > 1:
        rows: Iterable[list[Any]] = ([row.name, f"{row.value:.0%}", row.interval_text] for row in findings.rounds)
        parts.append(_render_table(["", findings.metric, "90% confidence interval"], rows))
    if len(findings.weights) > 1:
        rows = ([trial.number, f"{weight:.0%}", trial.name, trial.params_text] for trial, weight in findings.members)
        parts += ["### Weighted ensemble", _render_table(["trial", "weight", "learner", "hyperparameters"], rows)]
    return "\n\n".join([*parts, GUIDE])


def render_trial_note(trial: TrialInfo, chart_url: str, *, cross_validated: bool) -> str:
    """Render a trial's note, with its chart by URL. A browser requests a finished trial's note only once."""
    record = trial.record
    learner = escape_markdown(f"{trial.name} {trial.params_text}")
    parts = [f"### {_format_heading(trial)}", STOP_EXPLANATIONS.get(record.stop), learner]
    if record.checkpoints:
        text = f"Its score is **{format_value(trial.score)}**"
        text += f", at step {record.best['step']:,}." if record.step else "."
        error = record.best.get("calibrated_error")
        if error is not None and cross_validated:
            text += f" Its out-of-fold error rate is {error:.0%}."
        elif error is not None:
            text += f" Its training error is {error:.0%}, which is not an estimate of its test error."
        parts += [text, f"[![Trial metrics]({chart_url})]({chart_url})"]
    return "\n\n".join(filter(None, parts))


def merge_note(generated: str, stored: str) -> str:
    """Replace the generated lines of the `stored` note with `generated`, and keep every line that the user wrote.

    The user's text stays above or below the generated text. Lines from inside it move below RULE.
    """
    head, footer = stored.split(RULE, 1) if RULE in stored else ("", stored)
    header, edits = _extract_user_text(head)
    hashes = ".".join(_hash_line(line) for line in generated.splitlines() if line)
    parts = [header.strip("\n"), generated, f"[slamtune]: #{hashes}", RULE, edits.strip("\n")]
    return "".join(f"{part}\n\n" for part in parts if part) + footer.lstrip("\n")


def _extract_user_text(head: str) -> tuple[str, str]:
    """Return the user's text that precedes the first generated line of `head`, and the user's text that follows it."""
    hash_list = HASH_LIST.search(head)
    if hash_list is None:
        return LEGACY_START.split(head, maxsplit=1)[0], ""
    hashes = hash_list[1].split(".")
    lines = HASH_LIST.sub("", head).splitlines()
    start = next((index for index, line in enumerate(lines) if _hash_line(line) == hashes[0]), 0)
    edits = "\n".join(line for line in lines[start:] if _hash_line(line) not in hashes)
    return "\n".join(lines[:start]), re.sub(r"\n{3,}", "\n\n", edits)


def _hash_line(line: str) -> str:
    return hashlib.blake2s(line.encode(errors="backslashreplace"), digest_size=3).hexdigest()


def escape_markdown(text: object) -> str:
    """Return Markdown that renders as `text`, on one line. A word joiner (U+2060) prevents automatic links."""
    escaped = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(replace_unprintable(text).split()))
    return re.sub(r"(?i)(?<=\\:)(?=\\/)|(?<=\\@)|(?<=www)(?=\\\.)", "\u2060", escaped)


def _format_heading(trial: TrialInfo) -> str:
    record = trial.record
    state = trial.frozen.state.name.capitalize()
    if state == "Fail":
        return f"Failed: {escape_markdown(trial.frozen.user_attrs.get('stop', 'stopped externally or by an error'))}"
    if record.stop is None:
        return f"{state}, past step {record.step:,}" if record.step else state
    if record.stop == StopReason.FINISHED:
        return f"Finished: {record.stop}" if record.step else "Finished: fitted without training steps"
    if not record.checkpoints:
        return f"Stopped before its first checkpoint: {record.stop}"
    return f"Stopped {'after' if record.stop in FAILURES else 'at'} step {record.step:,}: {record.stop}"


def _render_table(header: list[str], rows: Iterable[list[Any]]) -> str:
    lines = ["| " + " | ".join(f"{escape_markdown(cell)}&emsp;" for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|:--" * len(header) + "|", *lines[1:]])
