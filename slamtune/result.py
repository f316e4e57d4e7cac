"""A study's result: a predictor, with the tables behind it."""

from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import optuna
import pandas as pd
import torch
from numpy.typing import ArrayLike
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState
from torch import nn

from slamtune.calibration import apply_temperature
from slamtune.checks import InputError, check_number
from slamtune.config.study import StudyConfig
from slamtune.config.validation import check_data
from slamtune.data import Data, PathLike, Preprocessor
from slamtune.ensemble.modules import build_ensemble
from slamtune.ensemble.selection import MAX_MEMBERS, EnsembleSelection, Member, select_ensemble
from slamtune.evaluation.estimate import Estimate, estimate_accuracy
from slamtune.evaluation.predictor import AveragingPredictor, Predictor
from slamtune.labeling.active_learning import check_query_size, select_samples
from slamtune.labeling.review import review_selection
from slamtune.labeling.suspects import find_suspect_labels
from slamtune.labeling.training_set_predictor import TrainingSetPredictor
from slamtune.models import ModelFunction
from slamtune.report.dashboard.attributes import describe_result
from slamtune.report.findings import ReportContext
from slamtune.report.page import render_page
from slamtune.report.progress import strip_param_prefixes
from slamtune.report.summary import summarize_result
from slamtune.search.continuity import check_same_samples, convert_data
from slamtune.search.loading import CheckpointLoader
from slamtune.storage.artifacts import to_safetensors
from slamtune.storage.files import check_replaceable, write_atomically
from slamtune.storage.location import Location
from slamtune.storage.migrations import migrate_keys
from slamtune.storage.record import TrialRecord, interleave_learners
from slamtune.storage.store import FINISHED_STATES, StudyStore

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CALIBRATION_TRIAL_COUNT = 4  # the best trials, whose agreement calibrates a network that was not cross-validated


class Result(Predictor):
    """What `tune` and `load` return: the study's chosen model, its accuracy estimate and its trials.

    The model is a weighted ensemble if the study searched several learners on features, and otherwise the best
    checkpoint of the best trial.

    Args:
        store: The open study.
        model: The model function, if the study trained the user's own network.
        data: The training data, if it is available.
        device: Where to predict, or None for the fastest available device.

    Attributes:
        study: The `optuna.Study`.
        directory: The study's directory, if it was opened from one.
        round: The labeling round, from 1.
        classes: The labels, in the order of `predict_proba`'s columns.
        best_trial: The number of the trial with the lowest score, which is `study.best_trial`.
        best_algorithm: That trial's learner.
        best_params: Its searched hyperparameters.
        best_step: The step of its best checkpoint.
        best_score: That checkpoint's score.

    Raises:
        InputError: If no trial has reached a checkpoint.
    """

    def __init__(
        self,
        store: StudyStore,
        *,
        model: ModelFunction | None = None,
        data: Data | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        self.study = store.study
        self.directory = store.location.directory
        self.round = store.round
        self._finished = _list_finished(store)
        self._ranked = _rank_trials(self._finished)
        if not self._ranked:
            raise InputError(_explain_missing_model([record for _, record in self._finished]))
        self._store = store
        self._data = data
        self._config = StudyConfig.from_store(store)
        self._loader = CheckpointLoader(self._config, store.artifacts, model)
        self._records = {trial.number: record for trial, record in self._finished}
        super().__init__(Preprocessor.from_json(self._config.format), self._config.classes, device)
        trial, record = self._ranked[0]
        self._cross_validated = self._config.get_trial_spec(record).cross_validated
        self.best_trial = trial.number
        self.best_algorithm = record.algorithm
        self.best_params = strip_param_prefixes(trial.params)
        self.best_step = record.best["step"]
        self.best_score = record.best["score"]

    @cached_property
    def model(self) -> nn.Module:  # type: ignore[override]
        """A plain module from `data.inputs` to calibrated logits, on the CPU and in eval mode."""
        if weights := self._selection.ensemble_weights:
            return build_ensemble(self._models, weights)
        [model] = self._models
        return apply_temperature(model, self._selection.temperature, self.preprocessor.shape, len(self.classes))

    @cached_property
    def members(self) -> pd.DataFrame:
        """The trials that `predict` uses, with their learner, model and weight, the largest weight first."""
        rows = []
        for number, weight in self._selection.member_weights.items():
            spec = self._config.get_trial_spec(self._records[number])
            has_model = spec.frozen or self._records[number].step  # a classical estimator on a table has none
            if weight:
                rows.append((number, spec.learner, spec.model if has_model else None, weight))
        table = pd.DataFrame(rows, columns=["trial", "algorithm", "model", "weight"])
        return table.sort_values("weight", ascending=False, kind="stable", ignore_index=True)

    @cached_property
    def estimate(self) -> Estimate | None:
        """The cross-validated accuracy with its confidence interval, or None without out-of-fold predictions."""
        return estimate_accuracy(self._selection, self.classes, self._config.balanced)

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """A row for each labeling round up to this one that has a model, with its label count and its estimate."""
        rows = []
        store: StudyStore | None = self._store
        while store is not None:
            if _rank_trials(_list_finished(store)):
                result = self if store is self._store else Result(store)
                values = [getattr(result.estimate, name, np.nan) for name in ("accuracy", "low", "high")]
                rows.append((store.round, result._config.data["labeled"], *values))
            store = store.previous
        return pd.DataFrame(rows[::-1], columns=["round", "labels", "estimate", "low", "high"])

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each finished trial, with its hyperparameters and its best checkpoint."""
        rows = []
        for trial, record in self._finished:
            best = record.best if record.checkpoints else {}
            row = {"trial": trial.number, "state": trial.state.name, "algorithm": record.algorithm}
            row |= strip_param_prefixes(trial.params) | {"score": best.get("score"), "best_step": best.get("step")}
            if "monitor_accuracy" in best:
                row["monitor_accuracy"] = best["monitor_accuracy"]
            seconds = trial.duration.total_seconds() if trial.duration else None
            rows.append(row | {"steps": record.step, "stop": record.stop, "seconds": seconds})
        return pd.DataFrame(rows)

    @cached_property
    def checkpoints(self) -> pd.DataFrame:
        """A row for each scored checkpoint of the finished trials, with the score's parts."""
        return pd.DataFrame(
            {"trial": trial.number, "step": row["step"], "score": row["score"], **row}
            for trial, record in self._finished
            for row in record.checkpoints
        ).drop(columns="class_shares")

    @property
    def report_context(self) -> ReportContext:
        """The internal state that the summary, the report and the dashboard display."""
        trials = [trial for trial, _ in self._finished]
        return ReportContext(self._config, self._selection, trials, self._convert_data, self._predict_rows)

    def ensemble(self, k: int = 3) -> Predictor:
        """Average the best trials with uniform weights.

        Args:
            k: The number of trials.

        Returns:
            A predictor of the mean probabilities of their best checkpoints.

        Raises:
            InputError: If fewer than `k` trials have a model.
        """
        check_number("k", k, 1, len(self._ranked), integer=True)
        models = [self._loader.load_model(record) for _, record in self._ranked[:k]]
        return AveragingPredictor(models, self.preprocessor, self.classes, self._device)

    def to_label(self, n: int, data: Data | None = None, *, pending: ArrayLike = ()) -> np.ndarray:
        """Choose the next samples to label by active learning: `slamtune.to_label`, with this model's uncertainty.

        Args:
            n: The number of samples.
            data: The data, which may have grown since the study. It is required after `load`.
            pending: Rows that were chosen earlier and are not labeled yet.

        Returns:
            The row numbers of the chosen samples.

        Raises:
            InputError: If `data` is missing or is not the study's, or has fewer than `n` unlabeled samples.
        """
        data = self._convert_data(data)
        check_query_size(data, n, pending)
        return select_samples(data, n, self._training_set_predictor.encoder, pending, partial(self._predict_rows, data))

    def suspects(self, data: Data | None = None) -> pd.DataFrame:
        """Find probable label errors, from out-of-fold predictions or else from each label's neighbours.

        Args:
            data: The study's data, with the study's labels. It is required after `load`.

        Returns:
            A row for each suspect label, the least probable first: its `id` and `row`, its `label` with the
            `probability` of that, and the `suggested` class with the `confidence` in that.

        Raises:
            InputError: If `data` is missing, or its samples or labels are not the study's.
        """
        data = self._convert_data(data)
        check_same_samples(data, self._config)
        if (data.label_digest, data.classes) != (self._config.data["labels"], self.classes):
            raise InputError("This data has other labels than the study. Tune on it first, or pass the study's.")
        return find_suspect_labels(data, self._training_set_predictor, cross_validated=self._cross_validated)

    def summary(self) -> str:
        """Describe the result as `tune` does when it ends.

        Returns:
            A few lines on the chosen model, its accuracy estimate and any warnings.
        """
        return summarize_result(self)

    def plot(self) -> Figure:
        """Plot the score curves of all trials, and the best trial's diagnostics.

        Returns:
            A Matplotlib figure.
        """
        from slamtune.report.plots import plot_study  # matplotlib is slow to import

        return plot_study(self._records, self.best_trial, self.classes)

    def report(self, path: PathLike, data: Data | None = None) -> None:
        """Write the result as one self-contained HTML page.

        Args:
            path: The file to write.
            data: The study's data, to show samples in the page.

        Raises:
            InputError: If `path` is a file that slamtune did not write, or `data` is not the study's.
        """
        path = Path(path).expanduser()
        check_replaceable(path)
        write_atomically(path, render_page(self, data).encode(errors="backslashreplace"))

    def export(self, folder: PathLike, *, exact: bool = False) -> Path:
        """Write the model as ONNX, with code that runs it without slamtune or torch.

        Args:
            folder: The output directory.
            exact: Keep the training samples and terms that the model stores. By default aggregates and hashes replace
                them, and the agreement with `predict` is printed if that changes any probability.

        Returns:
            The output directory.

        Raises:
            InputError: If the directory holds other files, or a part of the model cannot be exported.
        """
        from slamtune.export import export_predictor  # onnx is slow to import

        return export_predictor(self, folder, exact=exact)

    def save(self) -> None:
        """Store the ensemble's weights in the study, and the model in its directory. `tune` calls this."""
        self._store.set_selection(asdict(self._selection))
        describe_result(self._store, self)
        if self.directory is not None:
            self._store.save_model(to_safetensors(self.model.state_dict()))

    def _repr_html_(self) -> str:
        return render_page(self)

    def __repr__(self) -> str:
        return f"Result({self.summary()})"

    @cached_property
    def _initial_selection(self) -> EnsembleSelection:
        """The stored selection, or a new one if more trials have finished since."""
        count = len(self._finished)
        stored = migrate_keys(self._store.get_selection() or {})
        if stored.get("trial_count") == count:
            return EnsembleSelection(**stored)
        if not self._cross_validated:
            return EnsembleSelection(count, [self.best_trial], self._ranked[0][1].best["class_shares"])
        members: list[Member] = []
        for trial, record in interleave_learners(self._ranked):
            spec = self._config.get_trial_spec(record)
            if spec.cross_validated and len(members) < MAX_MEMBERS:
                outputs = self._loader.load_outputs(record)
                members.append(Member(trial.number, spec.learner, spec.uses_unlabeled, outputs))
        return select_ensemble(members, count, is_ensemble=self._config.is_ensemble, balanced=self._config.balanced)

    @cached_property
    def _selection(self) -> EnsembleSelection:
        selection = self._initial_selection
        if self._data is None or selection.outlier_fraction is not None:
            return selection
        best = [] if self._cross_validated else self._ranked[:CALIBRATION_TRIAL_COUNT]
        logits = [self._loader.load_outputs(record)["probe"] for _, record in best]
        predictor = TrainingSetPredictor(self._models, selection.ensemble_weights, self._device)
        return review_selection(selection, self._data, predictor, logits)

    @cached_property
    def _models(self) -> list[Any]:
        """The members' uncalibrated models, with None for a weight of 0."""
        weights = self._initial_selection.member_weights
        return [self._loader.load_model(self._records[number]) if weights[number] else None for number in weights]

    @cached_property
    def _training_set_predictor(self) -> TrainingSetPredictor:
        weights = self._selection.ensemble_weights
        return TrainingSetPredictor(self._models if weights else [self.model], weights, self._device)

    def _predict_rows(self, data: Data, rows: np.ndarray) -> np.ndarray:
        return self._training_set_predictor.predict_rows(data, rows)

    def _convert_data(self, data: Data | None) -> Data:
        data = self._data if data is None else data
        if data is None:
            raise InputError("A loaded result does not hold the training data. Pass it as data.")
        check_data(data)
        return convert_data(data, self._config)


def load(
    directory: PathLike | None = None,
    *,
    model: ModelFunction | None = None,
    storage: str | BaseStorage | None = None,
    name: str | None = None,
    artifacts: PathLike | None = None,
    device: str | torch.device | None = None,
    round: int | None = None,
) -> Result:
    """Load a study's result, from its directory or from its storage and name. It needs no training data.

    Args:
        directory: The study's directory.
        model: The model function, if the study trained the user's own network.
        storage: The study's database URL or Optuna storage, if it is not in `directory`.
        name: The study's name, unless it is the only one in the storage.
        artifacts: Where this host finds the weights, if not where the study put them.
        device: Where to predict. The default is the fastest available.
        round: The labeling round, from 1. The default is the last that has a model.

    Returns:
        The result, as `tune` returned it.

    Raises:
        InputError: If the study is not found or has no model yet, or needs a model function, a learner or an encoder
            that is missing.
        StorageError: If the database or the artifact store fails.

    Example:
        >>> import slamtune
        >>> data = slamtune.Data.from_arrays([[0.0], [0.2], [1.0], [1.2], [0.1]], ["a", "a", "b", "b", None])
        >>> _ = slamtune.tune(data, "linear", n_trials=1, directory="runs/small", progress=False)
        >>> slamtune.load("runs/small").predict([[0.1], [1.3]]).tolist()
        ['a', 'b']
    """
    store = StudyStore.open(replace(Location.find(directory, storage, name, artifacts), round=round))
    result = Result(store if round else find_last_round_with_model(store), model=model, device=device)
    _ = result.model  # raises now if a file or a function is missing
    store.close()
    return result


def load_study(
    directory: PathLike | None = None, *, storage: str | BaseStorage | None = None, name: str | None = None
) -> optuna.Study:
    """Open only the Optuna study, which may still be running its first trial.

    Args:
        directory: The study's directory.
        storage: The study's database URL or Optuna storage, if it is not in `directory`.
        name: The study's name, unless it is the only one in the storage.

    Returns:
        The `optuna.Study` of the last labeling round.

    Raises:
        InputError: If the study is not found.
    """
    return StudyStore.open(Location.find(directory, storage, name)).study


def find_last_round_with_model(store: StudyStore) -> StudyStore:
    while store.previous and not _rank_trials(_list_finished(store)):
        store = store.previous
    return store


def _list_finished(store: StudyStore) -> list[tuple[FrozenTrial, TrialRecord]]:
    return [(trial, record) for trial in store.get_trials(FINISHED_STATES) if (record := store.get_record(trial))]


def _rank_trials(finished: list[tuple[FrozenTrial, TrialRecord]]) -> list[tuple[FrozenTrial, TrialRecord]]:
    """Return the trials that have a model, best first. A tie goes to a complete trial, and then to the earlier."""
    with_model = [(trial, record) for trial, record in finished if record.weights]
    return sorted(with_model, key=lambda pair: (pair[1].best["score"], pair[0].state != TrialState.COMPLETE))


def _explain_missing_model(records: list[TrialRecord]) -> str:
    if not records:
        return "The study has no finished trial yet. Let it run, or resume it."
    reasons = " or ".join(sorted({str(record.stop) for record in records}))
    return (
        f"None of the {len(records)} trials reached a checkpoint ({reasons}). Start a study with a lower "
        "learning_rate if they diverged, or a smaller batch_size or model if memory ran out."
    )
