"""Defaults that depend on what is trained: training presets, and portfolios of initial trials."""

from typing import Any, NamedTuple

from slamtune.algorithms.neural.fine_tuning import FineTuning

type Params = dict[str, Any]
type Portfolio = list[tuple[str, Params]]
"""Initial trials, the most valuable first: a learner, and values for some of its hyperparameters."""

NETWORK_LEARNERS = ("fixmatch", "supervised", "remixmatch", "mixmatch", "freematch", "flexmatch")


class TrainingPreset(NamedTuple):
    """Defaults for one kind of network.

    Attributes:
        hyperparameters: Values that replace the learners' own defaults.
        cpu_steps: Steps per trial without CUDA.
        gpu_steps: Steps per trial with CUDA.
        learners: What "auto" searches, unless the trials run on features.
        initial_values: By learner, values for its first trial.
    """

    hyperparameters: Params
    cpu_steps: int = 2000
    gpu_steps: int = 16000
    n_trials: int = 20
    learners: tuple[str, ...] = NETWORK_LEARNERS
    initial_values: dict[str, Params] | None = None

    def get_steps(self, on_cpu: bool) -> int:
        return self.cpu_steps if on_cpu else self.gpu_steps


PUBLISHED = TrainingPreset({"ema_decay": 0.999})
IMAGES = TrainingPreset({})
SIGNALS = TrainingPreset({}, 1000, 1000)
FINE_TUNING = TrainingPreset({"learning_rate": FineTuning.learning_rate}, 250, 2000)
SHORT_TRIALS = TrainingPreset(
    {"optimizer": "muon", "growth_share": 1.0, "augment_strength": 0.75, "smoothing": 0.1},
    cpu_steps=1000,
    n_trials=12,
    learners=("freematch", "fixmatch", "supervised", "remixmatch", "mixmatch", "flexmatch"),
    initial_values={"mixmatch": {"unlabeled_weight": 25.0}},  # at the published 75, it can collapse to one class
)
"""A built-in network from scratch on images, within the budget of a CPU."""

# On features, distribution alignment is off: the labels' class distribution need not be the data's.
LINEAR_HEAD = TrainingPreset({"alignment": 0.0, "learning_rate": 0.3}, 150, 150)
BUILTIN_MLP = TrainingPreset({"alignment": 0.0, "learning_rate": 0.1, "weight_decay": 5e-3}, 150, 150)
CUSTOM_NETWORK_ON_FEATURES = TrainingPreset({"alignment": 0.0}, 500, 500)

TABLE_PORTFOLIO: Portfolio = [
    ("smoothed-trees", {}),
    ("linear", {}),
    ("mixture", {}),
    ("kernel", {}),
    ("extra-trees", {}),
    ("mixture", {"axes": 32, "pull": 20.0, "pooling": 3.0, "floor": 0.01}),
    ("fixmatch", {}),
    ("smoothed-linear", {}),
    ("propagation", {}),
    ("mixture", {"axes": 16, "pull": 20.0, "pooling": 50.0}),
    ("random-forest", {}),
    ("kernel", {"width": 1.0, "penalty": 0.1, "rounds": 0}),
    ("remixmatch", {}),
    ("supervised", {}),
]
ENCODER_PORTFOLIO: Portfolio = [
    ("smoothed-linear", {}),
    ("mixture", {"axes": 32, "pull": 40.0, "pooling": 100.0}),
    ("kernel", {"width": 1.0, "penalty": 0.1, "rounds": 0}),
    ("propagation", {}),
    ("smoothed-linear", {"neighbours": 10, "hops": 2, "gain": 2.0, "penalty": 10.0}),
    ("smoothed-linear", {"neighbours": 8, "hops": 6, "gain": 5.0}),
    ("linear", {}),
    ("fixmatch", {}),
]
COLUMNS_PORTFOLIO = TABLE_PORTFOLIO[:5]
TFIDF_PORTFOLIO = ENCODER_PORTFOLIO[:3]
