"""Model selection scores, which are pure functions of a model's outputs, and the pass that collects those outputs."""

from slamtune.scores import baselines, calibrated
from slamtune.scores.calibrated import compute_calibrated_slam
from slamtune.scores.collector import OutputCollector
from slamtune.scores.neighbours import Neighbours
from slamtune.scores.outputs import Outputs, Score, ScoreFunction
from slamtune.scores.parts import compute_margins, compute_sample_weights, compute_singular_values
from slamtune.scores.slam import compute_slam

SCORES: dict[str, ScoreFunction] = {
    "slam-calibrated": compute_calibrated_slam,
    "slam": compute_slam,
    "entropy": baselines.compute_entropy,
    "snd": baselines.compute_snd,
    "dev": baselines.compute_dev,
    "eb-criterion": baselines.compute_eb_criterion,
    "infomax": baselines.compute_infomax,
    "nuclear-norm": baselines.compute_nuclear_norm,
}
