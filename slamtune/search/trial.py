"""One trial: fit its learner, score each checkpoint, store the best weights, and stop when the pruner says so."""

import math
from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import TrialState
from torch import Tensor

from slamtune.algorithms import Checkpoint, FitContext, Learner
from slamtune.checks import InputError
from slamtune.models.folds import FoldEnsemble
from slamtune.scores import Outputs
from slamtune.scores.parts import compute_margins
from slamtune.search.context import StudyContext, TrialResources
from slamtune.search.pruner import get_stop_reason, should_mark_complete
from slamtune.seeding import derive_seed
from slamtune.storage.record import FAILURES, OUTPUTS_PREFIX, StopReason, TrialRecord
from slamtune.storage.store import StudyStore
from slamtune.training import is_out_of_memory

MAX_STORED_UNLABELED = 1000


class TrialRun:
    """Runs one trial. Creating it samples the hyperparameters.

    Files are written before the record that names them, so a kill at any moment loses nothing.

    Attributes:
        resumable: Whether an interrupted trial can be resumed, so that its state is worth saving.
    """

    resumable = False

    def __init__(self, trial: optuna.Trial, store: StudyStore, context: StudyContext) -> None:
        self.trial = trial
        self.store = store
        self._context = context
        params = store.retry_call(lambda: context.space.suggest_point(trial))
        self._learner = context.space.build_learner(params)
        self._spec = context.config.build_trial_spec(self._learner, params.get("model"))
        seed = derive_seed(context.arguments.seed, trial.number)
        record = TrialRecord(seed, self._spec.learner, params.get("model"), spec=self._spec._asdict())
        self.record = store.get_record(store.reload_trial(trial)) or record

    def on_step(self, step: int) -> None:
        """Run after each step. A worker may raise here, and in `check_ownership`, to abandon the trial."""

    def check_ownership(self) -> None:
        """Run before each write to the storage."""

    def run_to_end(self) -> tuple[TrialState, float | None]:
        """Train from the last checkpoint. Return the trial's final state, and its best score if it has one."""
        if self.record.stop is None:
            try:
                stop = self._report_checkpoint() or self._fit_learner()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                stop = StopReason.OUT_OF_MEMORY
            self.update_record(stop=stop.value, state=None)
        record = self.record
        self.check_ownership()
        if record.stop in FAILURES:  # replace its last value, so that samplers avoid the region
            self.store.report_value(self.trial, record.step, math.inf)
        if self._spec.cross_validated:  # such a trial can take less time than ten writes
            self.store.set_user_attributes(self.trial, {"stop": record.stop})
        else:
            self.store.set_user_attributes(self.trial, record.get_user_attributes(cross_validated=False))
        value = record.best["score"] if record.checkpoints else math.inf
        state = TrialState.PRUNED
        if record.checkpoints and self._is_complete(StopReason(str(record.stop)), value):
            state = TrialState.COMPLETE
        ending = (state, None if state == TrialState.PRUNED and value == math.inf else value)
        self.store.mirror_trial(self.trial, *ending)
        return ending

    def update_record(self, **changes: Any) -> None:
        """Save the record with `changes`, and then delete the artifacts that it no longer names."""
        previous = {self.record.weights, self.record.state}
        self.record = replace(self.record, **changes)
        self.check_ownership()
        self.store.set_record(self.trial, self.record)
        for artifact_id in filter(None, previous - {self.record.weights, self.record.state}):
            self.store.artifacts.remove(artifact_id)

    def _fit_learner(self) -> StopReason:
        resources = self._context.get_resources(self._spec)
        state = None if self.record.state is None else self.store.artifacts.load_tensors(self.record.state)
        context = replace(resources.fit_context, seed=self.record.seed, resume_state=state, on_step=self.on_step)
        for checkpoint in self._learner.fit(context):
            if self.record.checkpoints and checkpoint.step <= self.record.step:
                continue  # a learner without a resume state repeats its earlier checkpoints
            check_checkpoint(self._learner, checkpoint, context)
            outputs = resources.scorer.collector(checkpoint.model, len(self.record.checkpoints) + 1)
            if not (math.isfinite(checkpoint.loss) and outputs.is_finite()):
                return StopReason.DIVERGED
            self._save_checkpoint(resources, checkpoint, outputs)
            if stop := self._report_checkpoint():
                return stop
        return StopReason.FINISHED

    def _save_checkpoint(self, resources: TrialResources, checkpoint: Checkpoint, outputs: Outputs) -> None:
        score = resources.scorer.score_outputs(outputs)
        row = score.parts | {"step": checkpoint.step, "score": score.value, "loss": checkpoint.loss}
        row |= _compute_diagnostics(outputs, getattr(self._learner, "threshold", 0.95))
        if resources.monitor is not None:
            row["monitor_accuracy"] = resources.monitor(checkpoint.model)
        name = f"trial-{self.trial.number}-step-{checkpoint.step}"
        artifact_ids = {}
        if not self.record.checkpoints or score.value <= self.record.best["score"]:
            tensors = self._learner.save(checkpoint.model) | _select_stored_outputs(outputs)
            artifact_ids["weights"] = self.store.artifacts.save_tensors(f"{name}-weights", tensors)
        if self.resumable and checkpoint.get_state and 0 < checkpoint.step < self._context.config.steps:
            artifact_ids["state"] = self.store.artifacts.save_tensors(f"{name}-state", checkpoint.get_state())
        self.update_record(checkpoints=[*self.record.checkpoints, row], **artifact_ids)

    def _report_checkpoint(self) -> StopReason | None:
        """Report the latest checkpoint to Optuna, and return why the trial ends there if it does."""
        if not self.record.checkpoints:
            return None
        self.store.report_value(self.trial, self.record.step, self.record.checkpoints[-1]["score"])
        if self.record.step in (0, self._context.config.steps):
            return StopReason.FINISHED
        study = self._get_study_for_pruner()
        return self.store.retry_call(lambda: get_stop_reason(self.trial, study))

    def _get_study_for_pruner(self) -> Any:
        return self.trial.study

    def _is_complete(self, stop: StopReason, best: float) -> bool:
        return should_mark_complete(stop, best, self.store.get_trials())


def check_checkpoint(learner: Learner, checkpoint: Checkpoint, context: FitContext) -> None:
    """Refuse a model whose predictions on its own training labels would be taken for out-of-fold ones."""
    is_valid = isinstance(checkpoint.model, FoldEnsemble) and checkpoint.model.folds.cpu().equal(context.folds)
    if context.cross_validated and not is_valid:
        raise InputError(
            f"The trial is cross-validated, so {type(learner).__name__}.fit must yield a FoldEnsemble with "
            "context.folds, and with one model for each fold."
        )


def _select_stored_outputs(outputs: Outputs) -> dict[str, Tensor]:
    """Return what the ensemble and the estimate are computed from, so that neither needs the data."""
    tensors = {"labels": outputs.labels, "probe": outputs.probe_logits[:MAX_STORED_UNLABELED], "logits": outputs.logits}
    if outputs.held_out is not None:
        tensors |= {"logits": outputs.held_out.logits, "folds": outputs.held_out.folds}
    return {OUTPUTS_PREFIX + name: tensor for name, tensor in tensors.items()}


def _compute_diagnostics(outputs: Outputs, threshold: float) -> dict[str, Any]:
    """Return what the paper's Figure 1 shows, and the class distribution of the predictions."""
    probabilities = outputs.probe_probabilities
    confidence, predictions = probabilities.max(1)
    fractions = predictions.bincount(minlength=probabilities.shape[1]) / len(predictions)
    return {
        "labeled_margin": float(compute_margins(outputs.logits.softmax(1), outputs.labels).mean()),
        "unlabeled_margin": float(compute_margins(probabilities, predictions).mean()),
        "mask_rate": float((confidence >= threshold).double().mean()),
        "class_shares": [round(fraction, 4) for fraction in fractions.tolist()],
    }
