"""Learners: the `Learner` interface, its registry, and one file for each built-in learner."""

from slamtune.algorithms.base import Algorithm
from slamtune.algorithms.classical.base import Classical
from slamtune.algorithms.classical.layers import Affine, Layer
from slamtune.algorithms.classical.problem import Problem
from slamtune.algorithms.hyperparameters import Hyperparameter, choice, setting
from slamtune.algorithms.learner import FitContext, Learner
from slamtune.algorithms.registry import LEARNERS, register_learner
from slamtune.models.folds import FoldEnsemble
from slamtune.models.members import FoldNetworks
from slamtune.training.interfaces import Batch, Checkpoint, Task
from slamtune.training.network import Network

__all__ = [
    "LEARNERS",
    "Affine",
    "Algorithm",
    "Batch",
    "Checkpoint",
    "Classical",
    "FitContext",
    "FoldEnsemble",
    "FoldNetworks",
    "Hyperparameter",
    "Layer",
    "Learner",
    "Network",
    "Problem",
    "Task",
    "choice",
    "register_learner",
    "setting",
]
