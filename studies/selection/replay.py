"""Load a task's recordings as a table of checkpoints, and replay selectors and pruners on it.

A selector is a column of that table. It selects the checkpoint with the lowest value.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import torch
from optuna.trial import TrialState

from slamtune.scores import Neighbours, Outputs, calibrated, compute_calibrated_slam, compute_margins
from studies.selection.record import OUTPUT_TENSORS
from studies.selection.tasks import CHECKPOINT_COUNT, Task

PER_TRIAL_ARRAYS = {"labels", "param_names", "param_values"}
DEFAULT_SELECTOR = "slam-calibrated"
PAPER_BASELINES = ["entropy", "snd", "mixval", "dev", "eb-criterion"]
ABLATIONS = ["no error", "no spread", "no local weights", "no views", "weight norms"]


def load_checkpoints(task: Task, recordings_directory: Path) -> pd.DataFrame:
    """Return one row for each checkpoint: its index "k" from 1, its test accuracy in percent, and each selector."""
    rows = []
    for trial_number in range(task.trials):
        recording = dict(np.load(recordings_directory / task.name / f"{trial_number}.npz"))
        params = dict(zip(recording["param_names"], recording["param_values"], strict=True))
        scalar_names = [name for name, values in recording.items() if values.ndim == 1 and name not in PER_TRIAL_ARRAYS]
        for index in range(len(recording["step"])):
            row = {name: recording[name][index] for name in scalar_names}
            row |= {"trial": trial_number, "k": index + 1, "algorithm": task.algorithm, **params}
            row["accuracy"] *= 100
            if not task.validation_fraction:
                row |= _compute_derived_columns(recording, index)
            rows.append(row)
    table = pd.DataFrame(rows)
    if task.validation_fraction:
        return table.assign(validation=1e-6 * table["validation_loss"] - table["validation"])  # the loss breaks ties
    table["mixval"] = -table["mixval_intra"].rank() - table["mixval_inter"].rank()
    table["slam without k"] = table["slam"] - np.sqrt(np.log(table["k"]) / len(recording["labels"]))
    table["true labels"] = -table.get("true_labels", np.nan)
    table["not tuning"] = np.where(table["trial"] == table["trial"].min(), -table["k"], 0)
    return table


def _compute_derived_columns(recording: dict[str, np.ndarray], index: int) -> dict[str, float]:
    """Return the default score of checkpoint `index`, its ABLATIONS, the parts of MixVal, and two plotted values."""
    tensors: dict[str, Any] = {name: torch.tensor(recording[name][index]).float() for name in OUTPUT_TENSORS}
    if neighbor_tensors := [torch.tensor(recording[name]) for name in Neighbours._fields if name in recording]:
        tensors["neighbours"] = Neighbours(*neighbor_tensors)
    outputs = Outputs(torch.tensor(recording["labels"]), weights=[], **tensors)
    score = compute_calibrated_slam(outputs)
    log_norms = np.log(recording["spectral_norms"][index])

    def compute_ablation(error=score.error, spread=score.spread, margin=score.margin, complexity=1.0) -> float:
        return error + complexity / (spread * margin) if spread * margin > 0 else math.inf

    return {
        DEFAULT_SELECTOR: score.value,
        "no error": compute_ablation(error=0),
        "no spread": compute_ablation(spread=1),
        "no local weights": compute_ablation(margin=float(calibrated.compute_augmented_margins(outputs).mean())),
        "no views": compute_ablation(margin=float(calibrated.compute_class_consistency(outputs).mean())),
        "weight norms": compute_ablation(complexity=np.exp(log_norms.mean())),
        "mixval_intra": recording["mixval"][index][0],
        "mixval_inter": recording["mixval"][index][1],
        "unlabeled_margin": float(compute_margins(outputs.probe_logits, outputs.probe_logits.argmax(1)).mean()),
        "log_spectral": log_norms.sum(),
    }


def get_selected_accuracy(checkpoints: pd.DataFrame, selector: str) -> float:
    """Return the test accuracy of the checkpoint that `selector` selects."""
    return checkpoints["accuracy"][checkpoints[selector].fillna(np.inf).idxmin()]


def replay_pruner(checkpoints: pd.DataFrame, pruner: optuna.pruners.BasePruner, order: np.ndarray) -> pd.DataFrame:
    """Return the checkpoints that are trained if `pruner` sees the trials in `order`, an array of trial numbers."""
    study = optuna.create_study(study_name=f"order {order[:4]}", pruner=pruner)
    curves = dict(tuple(checkpoints.groupby("trial")))
    algorithms = sorted(set(checkpoints["algorithm"]))
    trained_rows = []
    for curve in (curves[trial_number] for trial_number in order if trial_number in curves):
        study.enqueue_trial({"algorithm": curve["algorithm"].iloc[0]})
        trial = study.ask()
        trial.suggest_categorical("algorithm", algorithms)
        for row, checkpoint, score in zip(curve.index, curve["k"], curve[DEFAULT_SELECTOR], strict=True):
            trained_rows.append(row)
            trial.report(score, checkpoint)
            if checkpoint < CHECKPOINT_COUNT and trial.should_prune():
                study.tell(trial, state=TrialState.PRUNED)
                break
        else:
            study.tell(trial, curve[DEFAULT_SELECTOR].min(), TrialState.COMPLETE)
    return checkpoints.loc[trained_rows]
