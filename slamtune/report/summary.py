"""A result's summary, in a few sentences."""

import numpy as np

from slamtune.config.study import StudyConfig
from slamtune.data.preprocessor import format_list
from slamtune.ensemble.selection import EnsembleSelection
from slamtune.evaluation.estimate import Estimate, compute_accuracy
from slamtune.report.findings import StudyResult
from slamtune.report.progress import describe_params

MAX_LISTED_CLASSES = 12


def summarize_result(result: StudyResult) -> str:
    """Return one paragraph per line: the study's messages, the selected model, its accuracy, and any warnings."""
    config, selection, *_ = result.report_context
    lines = [*config.messages, _describe_ensemble(result) if selection.weights else _describe_best_trial(result)]
    if result.estimate:
        lines += _describe_accuracy(result.estimate, config, selection)
    elif config.cross_validated:
        reason = "no class has a second label for cross-validation"
        lines.append(f"Accuracy is unknown: {reason}. Add labels, or run evaluate on a test set.")
    else:
        lines.append("Accuracy is unknown: each network trained on every label. Run evaluate on a test set.")
    if selection.outlier_fraction:
        lines.append(
            f"A cluster of {selection.outlier_fraction:.0%} of the unlabeled samples is far from every label. It may "
            "be a class without labels, and the model's confidence there is unreliable. to-label samples it first."
        )
    if 1 in selection.class_fractions:
        label = config.classes[selection.class_fractions.index(1)]
        advice = "Unless that is right, it has collapsed: check the inputs, or add labels."
        lines.append(f"This model predicts one class, {label!r}, for every sample in the unlabeled subset. {advice}")
    return "\n".join(lines)


def _describe_ensemble(result: StudyResult) -> str:
    weights = result.members.groupby("algorithm")["weight"].sum().sort_values(ascending=False)
    composition = ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items())
    text = f"Chose a weighted ensemble of {len(result.members)} of {len(result.trials)} trials: {composition}."
    return f"{text} The best single trial is {result.best_trial}, with a score of {result.best_score:.4g}."


def _describe_best_trial(result: StudyResult) -> str:
    config = result.report_context.config
    step = f" at step {result.best_step}" if result.best_step else ""
    params = describe_params(result.best_params)
    learner = f"{result.best_algorithm} with {params}" if params else result.best_algorithm
    text = f"Chose trial {result.best_trial} of {len(result.trials)}{step}: {learner}."
    text += f" Its {config.score} score is {result.best_score:.4g}."
    supervised = result.trials["score"][result.trials["algorithm"] == "supervised"].dropna()
    if supervised.empty or len(config.algorithm) == 1:
        return text
    if result.best_algorithm == "supervised":
        return f"{text} By that score, no semi-supervised algorithm beat supervised-only."
    return f"{text} Supervised-only scored {supervised.min():.4g}; lower is better."


def _describe_accuracy(estimate: Estimate, config: StudyConfig, selection: EnsembleSelection) -> list[str]:
    labeled_accuracy, _ = compute_accuracy(np.array(selection.predictions), np.array(selection.labels), config.balanced)
    metric = "Balanced accuracy" if config.balanced else "Accuracy"
    interval = f"90% confidence interval: {estimate.low:.0%} to {estimate.high:.0%}"
    text = f"{metric} by cross-validation on {estimate.labels:,} labels: {estimate.accuracy:.0%} ({interval})."
    if selection.shift:
        text += f" That is corrected for distribution shift; on the labeled samples it is {labeled_accuracy:.0%}."
    if selection.supervised_accuracy is not None:
        gain = round(100 * labeled_accuracy) - round(100 * selection.supervised_accuracy)
        points = f"{abs(gain)} point{'s' if abs(gain) > 1 else ''}" if gain else "nothing"
        effect = f"the unlabeled data {'cost' if gain < 0 else 'added'} {points}"
        text += f" Supervised-only reaches {selection.supervised_accuracy:.0%} on those labels: {effect}."
    ranked = sorted(estimate.per_class.items(), key=lambda pair: 2 if pair[1] is None else pair[1])
    recalls = [f"{label}: {'unknown' if recall is None else f'{recall:.0%}'}" for label, recall in ranked]
    caveat = "Labels chosen by to-label, or evenly by class, are not a random sample."
    scope = f"The estimate applies to {estimate.population}. {caveat}"
    return [text, scope, f"Recall by class, lowest first. {format_list(recalls, MAX_LISTED_CLASSES)}."]
