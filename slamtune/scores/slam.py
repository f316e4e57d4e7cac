"""SLAM as published (Li et al., ICML 2024, Eqs. 4 to 9)."""

import math
import sys

from slamtune.scores import parts
from slamtune.scores.outputs import Outputs, Score

NEIGHBOUR_COUNT = 10
MAX_EXPONENT = math.log(sys.float_info.max) - 1  # keeps `math.exp` from overflowing


def compute_slam(outputs: Outputs) -> Score:
    """Compute error + spectral / margin + sqrt(log k / n). The score is infinite if the margin is not positive."""
    label_count = len(outputs.labels)
    consistency = parts.compute_local_consistency(outputs, outputs.similarities, NEIGHBOUR_COUNT)
    total = float(consistency.sum())
    margins = parts.compute_margins(outputs.logits, outputs.labels)
    margin = label_count * float(consistency @ margins) / total if total else 0.0
    log_spectral = sum(float(parts.compute_singular_values(weight.flatten(1))[-1].log()) for weight in outputs.weights)
    spectral = math.exp(min(log_spectral, MAX_EXPONENT))
    ratio = math.exp(min(log_spectral - math.log(margin), MAX_EXPONENT)) if margin > 0 else math.inf
    error = parts.compute_error_rate(outputs)
    k_term = math.sqrt(math.log(outputs.checkpoint) / label_count)
    terms = {"error": error, "margin": margin, "spectral": spectral, "log_spectral": log_spectral, "k_term": k_term}
    return Score(error + ratio + k_term, terms)
