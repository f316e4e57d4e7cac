"""Optuna's default sampler and pruner around semilearn's FixMatch step. It runs in semilearn's environment.

It minimizes slamtune's score, so it needs no validation split and trains on all labels.
"""

import copy
import json
import math
import sys
import time

import numpy as np
import optuna
import torch
from torch import Tensor, nn

import slamtune
from slamtune.algorithms.neural.fixmatch import FixMatch
from slamtune.data import iterate_batches
from studies.speed import peer


class LogitsAdapter(nn.Module):
    """Wraps a semilearn network as a module from images in [0, 1] to logits."""

    def __init__(self, network: nn.Module, mean: float, std: float) -> None:
        super().__init__()
        self.network = network
        self.mean = mean
        self.std = std

    def forward(self, x: Tensor) -> Tensor:
        return self.network((x - self.mean) / self.std)["logits"]


def main(arrays_path: str, n_trials: int, steps: int, device: str) -> None:
    """Run the study, and print its time, test accuracy and percentage of trained steps as JSON."""
    x, y, x_test, y_test = np.load(arrays_path).values()
    start = time.perf_counter()
    data = slamtune.Data.from_arrays(x, y)
    scorer = slamtune.Scorer(data)
    space = slamtune.Objective(data, "fixmatch", model="cnn", device=device).build_context().space
    best_score = math.inf
    best_model: nn.Module | None = None

    def run_trial(trial: optuna.Trial) -> float:
        nonlocal best_score, best_model
        learner = space.build_learner(space.suggest_point(trial))
        assert isinstance(learner, FixMatch)
        algorithm, training = peer.build_training(
            "fixmatch",
            "cnn",
            x,
            y,
            steps=steps,
            batch_size=learner.batch_size,
            unlabeled_ratio=learner.unlabeled_ratio,
            device=device,
            flip=False,
            p_cutoff=learner.threshold,
            ulb_loss_ratio=learner.unlabeled_weight,
            ema_m=1 - 1 / (0.03 * steps),
        )
        model = LogitsAdapter(algorithm.ema_model, *peer.compute_pixel_statistics(x))
        scores = []
        for step in training:
            if step % (steps // 10) == 0:
                score = scorer(model).value
                scores.append(score)
                if score < best_score:
                    best_score = score
                    best_model = copy.deepcopy(model)
                trial.report(score, step)
                if trial.should_prune():
                    raise optuna.TrialPruned
        return min(scores)

    torch.manual_seed(0)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(run_trial, n_trials=n_trials)
    seconds = time.perf_counter() - start
    assert best_model is not None, "no checkpoint has a finite score"
    best_model.cpu().eval()
    batches = iterate_batches(data.preprocessor, data.preprocessor.transform(x_test))
    with torch.no_grad():
        logits = torch.cat([best_model(batch) for batch in batches])
    step_percentage = 100 * sum(trial.last_step or 0 for trial in study.trials) / (n_trials * steps)
    accuracy = 100 * float(np.mean(logits.argmax(1).numpy() == y_test))
    print(json.dumps({"seconds": seconds, "accuracy": accuracy, "steps (%)": step_percentage}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
