"""Logistic regression."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from optuna.distributions import FloatDistribution
from torch import Tensor

from slamtune.algorithms.classical.base import Classical
from slamtune.algorithms.classical.layers import Affine, Layer
from slamtune.algorithms.classical.problem import Problem
from slamtune.algorithms.hyperparameters import setting


@dataclass(eq=False, kw_only=True)
class Linear(Classical):
    """L2-regularized logistic regression.

    Args:
        penalty: The regularization strength; `alpha` of scikit-learn's `LogisticRegression`, or 1 / `C`.
    """

    name = "linear"
    uses_unlabeled = False
    layers: ClassVar[tuple[type[Layer], ...]] = (Affine,)

    penalty: float = setting(1.0, low=1e-6, search=FloatDistribution(0.01, 100, log=True))

    def solve(self, problem: Problem, seed: int) -> list[Layer]:
        return [fit_logistic_regression(problem, problem.x, self.penalty)]


def fit_logistic_regression(problem: Problem, x: Tensor, penalty: float) -> Affine:
    """Fit one classifier per fold on `x`, whose rows correspond to those of `problem.x`."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and not needed to predict

    fits = []
    for rows, weights in problem.iterate_folds():
        model = LogisticRegression(alpha=penalty, max_iter=60, tol=1e-3)
        with warnings.catch_warnings(action="ignore"):  # about convergence, and about nearly as many classes as labels
            model.fit(x[rows].numpy(), problem.labels[rows].numpy(), weights.numpy())
        parameters = torch.cat([torch.as_tensor(model.coef_).T, torch.as_tensor(model.intercept_)[None]])
        fits.append(F.pad(parameters, (problem.n_classes - parameters.shape[1], 0)))  # a binary model lacks class 0
    return Affine(weight=torch.stack(fits)[:, :-1], bias=torch.stack(fits)[:, -1:])
