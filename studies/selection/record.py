"""Train every trial of every task without pruning, and record the inputs of every score at each checkpoint.

Each trial trains one network on all training labels. There is no cross-validation, on tables either.

An interrupted run resumes when it is started again. Concurrent processes share the tasks.
"""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch
from filelock import FileLock, Timeout
from torch import Tensor, nn

import slamtune
from slamtune.algorithms import Learner
from slamtune.data import get_batch_size, iterate_batches
from slamtune.models import get_device, use_eval_mode
from slamtune.scores import SCORES, Outputs, compute_margins, compute_singular_values
from slamtune.seeding import derive_seed
from slamtune.training import Hardware
from studies import common
from studies.datasets import Split, hide_labels, load_dataset
from studies.selection.tasks import CHECKPOINT_COUNT, PAPER_GRIDS, PRESETS, WIDE_SPACE, Task, list_preset_tasks

MAX_TEST_SAMPLES = 5000
MAX_FLOAT16 = 6e4
OUTPUT_TENSORS = ["logits", "features", "view_logits", "probe_logits", "probe_features"]


class TaskRecorder:
    """Trains the trials of one task, and measures their checkpoints."""

    def __init__(self, task: Task, data_directory: Path) -> None:
        self.task = task
        self.split = load_split(task, data_directory)
        y, self.validation_rows = split_validation(self.split.y, task.validation_fraction)
        self.data = slamtune.Data.from_arrays(self.split.x, y, unlabeled=-1)
        self.classes = np.array(self.data.classes)
        self.space = WIDE_SPACE if task.space == "wide" else {}
        preprocessor = self.data.preprocessor
        self.study = slamtune.Objective(
            self.data,
            task.algorithms,
            space=self.space,
            model=task.model or ("cnn" if preprocessor.kind == "images" else "mlp"),
            steps=task.steps,
            checkpoints=CHECKPOINT_COUNT,
            recipe=task.recipe,
            augment=task.augment,
        ).build_context()
        first_learner = self.study.space.build_learner(self.study.config.initial_trials[0])
        resources = self.study.get_resources(self.study.config.build_trial_spec(first_learner))
        self.fit_context = replace(resources.fit_context, cross_validated=False)
        self.collector = resources.scorer.collector
        self.unlabeled_inputs = self.data.inputs(self.collector.unlabeled_rows)
        test_samples = preprocessor.transform(self.split.x_test[:MAX_TEST_SAMPLES])
        self.test_inputs = torch.cat(list(iterate_batches(preprocessor, test_samples)))

    def iterate_params(self) -> Iterator[dict[str, Any]]:
        """Yield each trial's parameters: every algorithm's published ones, then the paper's grid or random points."""
        initial_trials = self.study.config.initial_trials
        sampler: Any = optuna.samplers.RandomSampler(self.task.seed)  # it ignores its study and trial arguments
        for trial_number in range(self.task.trials):
            if trial_number < len(initial_trials):
                yield initial_trials[trial_number]
            elif self.task.space == "grid":
                name, values = PAPER_GRIDS[self.task.algorithm]
                default = initial_trials[0][name]
                grid = [*(value for value in values if value != default), default]
                yield initial_trials[0] | {name: grid[(trial_number - 1) % len(grid)]}
            else:
                yield self.study.space.sample_point(partial(sampler.sample_independent, None, None))

    def record_trial(self, trial_number: int, params: dict[str, Any]) -> dict[str, Any]:
        """Train one trial until it ends or diverges, and return the arrays of its recording."""
        context = replace(self.fit_context, seed=derive_seed(self.task.seed, trial_number))
        rows: list[dict] = []
        neighbors = None
        for checkpoint in self._build_learner(params).fit(context):
            if not math.isfinite(checkpoint.loss):
                break
            test_logits = compute_logits(checkpoint.model, self.test_inputs)
            accuracy = self._compute_accuracy(test_logits, self.split.y_test[:MAX_TEST_SAMPLES])
            if self.task.validation_fraction:
                measurements = self._measure_validation(checkpoint.model)
            else:
                outputs = self.collector(checkpoint.model, len(rows) + 1)
                if not outputs.is_finite():
                    break
                neighbors = outputs.neighbours
                measurements = self._measure_scores(checkpoint.model, outputs)
            rows.append({"step": checkpoint.step, "accuracy": accuracy} | measurements)
        arrays = {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ["step"])}
        if neighbors is not None:
            arrays |= {name: tensor.numpy() for name, tensor in neighbors._asdict().items()}
        param_values = [str(value) for value in params.values()]
        return arrays | {"labels": self.data.labels, "param_names": list(params), "param_values": param_values}

    def _build_learner(self, params: dict[str, Any]) -> Learner:
        """Restore the published values that the defaults for features replace, as those suit cross-validated runs."""
        learner = self.study.space.build_learner(params)
        hyperparameters = learner.get_hyperparameters()
        names = ({"learning_rate", "weight_decay", "alignment"} & hyperparameters.keys()) - self.space.keys()
        return replace(learner, **{name: hyperparameters[name].default for name in names})

    def _measure_validation(self, model: nn.Module) -> dict[str, float]:
        logits = compute_logits(model, self.data.inputs(self.validation_rows))
        labels = self.split.y[self.validation_rows]
        loss = nn.functional.cross_entropy(logits, torch.as_tensor(np.searchsorted(self.classes, labels)))
        return {"validation": self._compute_accuracy(logits, labels), "validation_loss": float(loss)}

    def _measure_scores(self, model: nn.Module, outputs: Outputs) -> dict[str, Any]:
        """Return the baseline scores, and the float16 tensors from which replay.py computes the default score."""
        row = {name: getattr(outputs, name).clamp(-MAX_FLOAT16, MAX_FLOAT16).half().numpy() for name in OUTPUT_TENSORS}
        row |= {name: float(function(outputs)) for name, function in SCORES.items() if name != "slam-calibrated"}
        row["spectral_norms"] = [float(compute_singular_values(weight.flatten(1))[-1]) for weight in outputs.weights]
        row["labeled_margin"] = float(compute_margins(outputs.logits, outputs.labels).mean())
        row["mixval"] = compute_mixval(model, self.unlabeled_inputs, outputs.probe_logits.argmax(1))
        if self.split.y_true is not None:
            y_true = self.split.y_true[self.collector.unlabeled_rows]
            is_seen = np.isin(y_true, self.classes)
            logits = outputs.probe_logits[torch.from_numpy(is_seen)]
            row["true_labels"] = self._compute_accuracy(logits, y_true[is_seen])
        return row

    def _compute_accuracy(self, logits: Tensor, y_true: np.ndarray) -> float:
        return float((self.classes[logits.argmax(1)] == y_true).mean())


def record_task(task: Task, data_directory: Path, recording_directory: Path) -> None:
    """Write NUMBER.npz to `recording_directory`, atomically, for each trial that has no recording yet."""
    recorder = TaskRecorder(task, data_directory)
    temporary_path = recording_directory / "partial.npz"
    for trial_number, params in enumerate(recorder.iterate_params()):
        path = recording_directory / f"{trial_number}.npz"
        if not path.exists():
            np.savez(temporary_path, **recorder.record_trial(trial_number, params))
            temporary_path.replace(path)


def load_split(task: Task, data_directory: Path) -> Split:
    dataset = load_dataset(task.dataset, data_directory)
    if task.labels_per_class is None:
        return dataset
    long_tail = task.distribution == "tail"
    unseen_classes = task.distribution == "foreign"
    return hide_labels(dataset, task.labels_per_class, task.seed, long_tail=long_tail, unseen_classes=unseen_classes)


def split_validation(y: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """Hide `fraction` of each class's labels, rounded up, but never all. Return the new `y` and the hidden rows."""
    class_rows = [np.flatnonzero(y == label) for label in np.unique(y[y >= 0])]
    hidden_rows = np.concatenate([rows[: min(math.ceil(fraction * len(rows)), len(rows) - 1)] for rows in class_rows])
    return np.where(np.isin(np.arange(len(y)), hidden_rows), -1, y), hidden_rows


def compute_logits(model: nn.Module, inputs: Tensor) -> Tensor:
    """Run `model` in batches. Images run in bfloat16 where that is fast, which halves the cost of a recording."""
    device = get_device(model)
    use_bfloat16 = inputs.ndim == 4 and Hardware.from_arguments(device).bfloat16
    batches = inputs.split(get_batch_size(inputs.shape[1:]))
    with use_eval_mode(model), torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
        return torch.cat([model(batch.to(device)).float().cpu() for batch in batches])


def compute_mixval(model: nn.Module, inputs: Tensor, pseudo_labels: Tensor) -> list[float]:
    """Return the intra-class and the inter-class score of MixVal (Hu et al., 2023).

    Each is the fraction of MixUp pairs that are predicted as the pseudo-label of their dominant sample.
    """
    by_class = pseudo_labels.argsort(stable=True)
    rows = torch.arange(min(len(inputs), 500))
    scores = []
    for same_class, first, second in [(True, by_class[:-1][::4], by_class[1:][::4]), (False, rows, rows.flip(0))]:
        is_valid = (pseudo_labels[first] == pseudo_labels[second]) == same_class
        if not is_valid.any():
            scores.append(0.0)
            continue
        mixed = 0.55 * inputs[first[is_valid]] + 0.45 * inputs[second[is_valid]]
        predictions = compute_logits(model, mixed).argmax(1)
        scores.append(float((predictions == pseudo_labels[first[is_valid]]).float().mean()))
    return scores


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="images")
    parser.add_argument("--aside", action="store_true", help="record only the held-out tasks")
    args = parser.parse_args()
    torch.set_num_threads(1)
    tasks = [task for task in list_preset_tasks(args.preset) if task.is_held_out or not args.aside]
    for task in sorted(tasks, key=lambda task: (not task.is_held_out, task.validation_fraction > 0)):
        start = time.perf_counter()
        recording_directory = args.work / args.preset / task.name
        recording_directory.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout), FileLock(recording_directory / "lock", timeout=0):
            record_task(task, args.data, recording_directory)
            print(f"{task.name}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
