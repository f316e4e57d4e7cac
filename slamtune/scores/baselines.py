"""Other model selection scores that need no validation set. Those that their papers maximize are negated."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from slamtune.scores.outputs import Outputs
from slamtune.scores.parts import compute_singular_values


def compute_entropy(outputs: Outputs) -> float:
    """Compute the mean entropy of the predictions on the unlabeled subset (Morerio et al., 2018)."""
    return _compute_mean_entropy(outputs.probe_probabilities)


def compute_infomax(outputs: Outputs) -> float:
    """Compute the negated mutual information between a sample and its predicted class."""
    return compute_entropy(outputs) - _compute_mean_entropy(outputs.probe_probabilities.mean(0))


def compute_nuclear_norm(outputs: Outputs) -> float:
    """Compute the negated, normalized sum of the probability matrix's singular values (Cui et al., 2020)."""
    return -float(compute_singular_values(outputs.probe_probabilities).sum()) / math.sqrt(outputs.probe_logits.numel())


def compute_snd(outputs: Outputs) -> float:
    """Compute the negated soft neighbourhood density (Saito et al., 2021)."""
    rows = F.normalize(outputs.probe_probabilities.float())
    similarities = (rows @ rows.T / 0.05).fill_diagonal_(-math.inf)
    return -_compute_mean_entropy(similarities.softmax(1)) if len(rows) > 1 else 0.0


def compute_dev(outputs: Outputs) -> float:
    """Compute deep embedded validation (You et al., 2019), with the labeled training samples as the source domain."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and only this score needs it

    source_count = len(outputs.features)
    target_count = len(outputs.probe_features)
    features = torch.cat([outputs.features, outputs.probe_features]).numpy()
    discriminator = LogisticRegression(solver="newton-cg").fit(features, [0] * source_count + [1] * target_count)
    odds = torch.from_numpy(discriminator.decision_function(features[:source_count])).double().exp()
    losses = F.cross_entropy(outputs.logits.double(), outputs.labels, reduction="none")
    return estimate_weighted_risk(odds * source_count / target_count, losses)


def estimate_weighted_risk(weights: Tensor, losses: Tensor) -> float:
    """Return the importance-weighted mean of `losses`, with `weights` as a control variate."""
    covariance = torch.stack([weights * losses, weights]).cov()
    eta = -covariance[0, 1] / covariance[1, 1] if covariance[1, 1] > 0 else 0
    return float((weights * losses).mean() + eta * (weights.mean() - 1))


def compute_eb_criterion(outputs: Outputs) -> float:
    """Compute the negated evidence that the gradient on the labeled samples is noise (Mahsereci et al., 2017)."""
    assert outputs.gradients is not None
    mean, variance, count = outputs.gradients()
    return count * float((mean**2 / (variance + 1e-5)).mean()) - 1


def _compute_mean_entropy(probabilities: Tensor) -> float:
    return float(torch.special.entr(probabilities).sum(-1).mean())
