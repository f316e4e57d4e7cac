"""Stratified k-fold cross-validation: each labeled sample validates one fold's model, and trains the others."""

import math

import numpy as np
import torch
from torch import Tensor, nn

FOLD_COUNT = 5


def assign_folds(labels: np.ndarray) -> Tensor:
    """Return each sample's validation fold, stratified by class. The only sample of a class gets -1: no fold."""
    eligible = np.flatnonzero(np.bincount(labels)[labels] > 1)
    shuffled = np.random.default_rng(0).permutation(eligible)
    folds = np.full(len(labels), -1)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(eligible)) % FOLD_COUNT
    return torch.as_tensor(folds)


def build_training_masks(folds: Tensor) -> Tensor:
    """Return a (folds, samples) mask of each model's training samples. If no sample has a fold, it has one row."""
    return folds != torch.arange(max(1, int(folds.max()) + 1))[:, None]


class FoldEnsemble(nn.Module):
    """An ensemble of one model for each fold. Its logits are the logarithms of their mean probabilities.

    Args:
        members: Maps (N, ...) inputs to (folds, N, classes) logits.
        folds: The result of `assign_folds`.
    """

    def __init__(self, members: nn.Module, folds: Tensor) -> None:
        super().__init__()
        self.members = members
        self.folds = nn.Buffer(folds.clone())

    def forward(self, x: Tensor) -> Tensor:
        """Average the probabilities of the members.

        Args:
            x: Inputs of shape (N, ...).

        Returns:
            Log-probabilities of shape (N, classes).
        """
        logits = self.members(x)
        return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))


def select_out_of_fold(logits: Tensor, folds: Tensor) -> Tensor:
    """Select each sample's out-of-fold row from (folds, samples, classes) logits. Fold -1 uses the first model."""
    return logits[folds.clamp_min(0), torch.arange(len(folds))]
