"""`tune` as a scikit-learn estimator."""

import inspect
import tempfile
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from slamtune.checks import InputError
from slamtune.config.arguments import TuneArguments, expose_arguments, get_descriptions
from slamtune.data import Data, Dialect, encode_labels, fit_table, get_class_indices, read_table
from slamtune.data.sources import Source
from slamtune.evaluation.predictor import AveragingPredictor
from slamtune.tuning import tune


def _build_signature() -> inspect.Signature:
    """Return `tune`'s signature without the data. `score` is renamed, since scikit-learn has a method of that name."""
    parameters = dict(inspect.signature(TuneArguments).parameters)
    del parameters["data"], parameters["monitor"]
    parameters["score"] = parameters["score"].replace(name="scoring")
    parameters["progress"] = parameters["progress"].replace(default=False)
    return inspect.Signature(list(parameters.values()))


SIGNATURE = _build_signature()


@expose_arguments(SIGNATURE, scoring=get_descriptions().get("score", ""))
class SlamSearch(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that runs `tune` in `fit`. In `y`, -1 marks the unlabeled samples.

    Without `directory`, each fit is a new study that leaves nothing on disk.

    {arguments}

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        model_: `Result.model`.
        best_params_: The best trial's parameters.
        best_score_: Its score, of which lower is better.
        trials_: `Result.trials`.
        checkpoints_: `Result.checkpoints`.

    Example:
        >>> import slamtune
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> labels = [label if row % 10 == 0 else -1 for row, label in enumerate(y)]
        >>> slamtune.SlamSearch(n_trials=3).fit(x, labels).score(x, y) > 0.8
        True
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        bound = SIGNATURE.bind(*args, **kwargs)
        bound.apply_defaults()
        self.__dict__.update(bound.arguments)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Run a study.

        Args:
            X: An array, a sparse matrix, or a DataFrame, which is preprocessed as a table.
            y: The labels, with -1 for unlabeled samples.

        Returns:
            The fitted estimator.

        Raises:
            InputError: If the data or a parameter is invalid.
        """
        data = _build_data(self._validate_samples(X, reset=True), _validate_labels(y))
        options = self.get_params(deep=False)
        options["score"] = options.pop("scoring")
        directory = options.pop("directory")
        if directory is None and (options["storage"] or options["artifacts"]):
            raise InputError("storage and artifacts need a directory, since a fit without one is temporary. Give one.")
        with tempfile.TemporaryDirectory() if directory is None else nullcontext(directory) as path:
            result = tune(data, directory=path, **options)
            self.model_ = result.model
        self._predictor = AveragingPredictor([self.model_], result.preprocessor, result.classes, options["device"])
        self.classes_ = np.asarray(result.classes)
        self.best_params_ = result.best_params
        self.best_score_ = result.best_score
        self.trials_ = result.trials
        self.checkpoints_ = result.checkpoints
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities.

        Args:
            X: Samples like those given to `fit`.

        Returns:
            An (N, classes) array whose columns follow `classes_`.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
        """
        check_is_fitted(self)
        return self._predictor.predict_proba(self._validate_samples(X, reset=False))

    def predict(self, X: Any) -> np.ndarray:
        """Predict labels.

        Args:
            X: Samples like those given to `fit`.

        Returns:
            The most probable label of each sample.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
        """
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure accuracy.

        Args:
            X: Samples like those given to `fit`.
            y: Their labels, with -1 for unlabeled samples.
            sample_weight: The weight of each sample.

        Returns:
            The accuracy on the labeled samples.

        Raises:
            sklearn.exceptions.NotFittedError: Before `fit`.
        """
        labels = _validate_labels(y)
        is_labeled = ~pd.isna(labels) & (get_class_indices(labels, [-1, "-1"]) < 0)
        is_correct = self.predict_proba(X).argmax(1) == get_class_indices(labels, self.classes_.tolist())
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_labeled]
        return float(np.average(is_correct[is_labeled], weights=weights))

    def _validate_samples(self, X: Any, *, reset: bool) -> Any:
        """Pass a DataFrame through: it is a table, whose columns may hold anything and are matched by name."""
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, skip_check_array=True) if reset else X
        X = validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=True, ensure_min_samples=1 + reset)
        return X.toarray() if issparse(X) else X


def _validate_labels(y: Any) -> np.ndarray:
    if y is None:
        raise InputError("SlamSearch requires y to be passed, but the target y is None.")
    labels = column_or_1d(np.asarray(y, dtype=object) if isinstance(y, list) else y, warn=True)
    if labels.dtype.kind == "f":
        check_classification_targets(labels[~np.isnan(labels)])
    return labels


def _build_data(X: Any, y: Any) -> Data:
    if not isinstance(X, pd.DataFrame):
        return Data.from_arrays(X, y, unlabeled=-1)
    samples, preprocessor, notes = fit_table(read_table(X, [], Dialect()))
    return Data(samples, preprocessor, *encode_labels(y, -1), notes, Source(X))
