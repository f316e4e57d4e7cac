"""Collect the model outputs that all scores share, in a single pass."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slamtune.checks import InputError
from slamtune.data import Data, Label, get_batch_size, get_class_indices
from slamtune.data.preprocessor import iterate_chunks
from slamtune.models import get_device, get_dtype, get_logits, inspect_layers, use_eval_mode
from slamtune.models.folds import FoldEnsemble, assign_folds, select_out_of_fold
from slamtune.models.inspection import LayerInfo, capture_features, select_memory_format
from slamtune.models.members import FoldNetworks
from slamtune.scores.neighbours import Neighbours, find_input_neighbours
from slamtune.scores.outputs import OutOfFold, Outputs
from slamtune.seeding import use_seed

MAX_UNLABELED_SAMPLES = 2000
MAX_LABELED_SAMPLES = 4000
MAX_AUGMENTED_COPIES = 8
MAX_GRADIENT_SAMPLES = 64


@dataclass(eq=False)
class OutputCollector:
    """Runs every model on the same labeled samples, strong augmentations of them, and unlabeled subset.

    The cost is bounded: as the number of labels grows, it uses fewer augmented copies, and then a subset of the labels.

    Attributes:
        data: The training data.
        augment: The strong augmentation.
        preprocess: Converts a batch to the model's input format.
        classes: The classes in the order of the model's logits. None means `data.classes`.
        balanced: Whether scores weight all classes equally.
        unlabeled_rows: The rows of `data` in the unlabeled subset. They are labeled rows if all rows are labeled.
    """

    data: Data
    augment: Callable[[Tensor], Tensor]
    preprocess: Callable[[Tensor], Tensor] | None = None
    classes: Sequence[Label] | None = None
    balanced: bool = False

    def __post_init__(self) -> None:
        data = self.data
        rows = data.unlabeled if len(data.unlabeled) else data.labeled
        count = min(MAX_UNLABELED_SAMPLES, len(rows))
        self.unlabeled_rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
        self._label_indices = _subsample_labels(data.labels)
        self._labeled_rows = data.labeled[self._label_indices]
        self._labels = torch.as_tensor(data.labels[self._label_indices])
        self._copy_count = min(MAX_AUGMENTED_COPIES, max(1, MAX_UNLABELED_SAMPLES // 2 // len(self._labels)))
        self._columns = _find_class_columns(data.classes, list(data.classes if self.classes is None else self.classes))

    def __call__(self, model: nn.Module, checkpoint: int = 1) -> Outputs:
        """Collect the outputs of `model`, without changing its mode, its buffers or the global random state."""
        with use_seed(0, get_device(model)), use_eval_mode(model):
            network = _select_network_to_inspect(model)
            sample = self._prepare_inputs(model, self.data.inputs(self._labeled_rows[:2]))
            n_classes = len(self.data.classes)
            layer_info = LayerInfo([], None, 0) if network is None else inspect_layers(network, sample, n_classes)
            run_model = partial(self._run_model, model, layer_info.head, select_memory_format(model, sample))
            labeled = run_model(self._iterate_batches(self._labeled_rows))
            unlabeled = run_model(self._iterate_batches(self.unlabeled_rows))
            view_logits = run_model(self._iterate_augmented_batches())[0].unflatten(0, (self._copy_count, -1))
            weights = [layer.weight.detach().cpu() for layer in layer_info.layers]  # type: ignore[operator]
            out_of_fold = self._predict_out_of_fold(model)
        gradients = partial(self._compute_gradient_moments, model)
        outputs = Outputs(self._labels, *labeled, view_logits, *unlabeled, weights, checkpoint, gradients)
        return replace(outputs, neighbours=self._neighbours, held_out=out_of_fold, balanced=self.balanced)

    @cached_property
    def _folds(self) -> Tensor:
        return assign_folds(self.data.labels)

    @cached_property
    def _neighbours(self) -> Neighbours | None:
        return find_input_neighbours(self.data, self._labeled_rows, self.unlabeled_rows)

    def _predict_out_of_fold(self, model: nn.Module) -> OutOfFold | None:
        """Return None unless `model` was cross-validated on these labels, and at least one of them has a fold."""
        if not isinstance(model, FoldEnsemble) or not model.folds.cpu().equal(self._folds) or self._folds.max() < 0:
            return None
        batches = self._iterate_batches(self._labeled_rows)
        logits = torch.cat([model.members(self._prepare_inputs(model, batch)).cpu() for batch in batches], 1)
        folds = self._folds[self._label_indices]
        return OutOfFold(select_out_of_fold(logits, folds).float()[:, self._columns], folds)

    def _prepare_inputs(self, model: nn.Module, inputs: Tensor) -> Tensor:
        """Move `inputs` to the model's device, preprocess them, and cast them to the model's dtype."""
        inputs = inputs.to(get_device(model))
        inputs = self.preprocess(inputs) if self.preprocess else inputs
        return inputs.to(get_dtype(model)) if inputs.is_floating_point() else inputs

    def _compute_gradient_moments(self, model: nn.Module) -> tuple[Tensor, Tensor, int]:
        """Return the mean and variance of the per-sample loss gradient on a labeled subset, and the subset's size."""
        indices = np.random.default_rng(0).permutation(len(self._labels))[:MAX_GRADIENT_SAMPLES]
        total = sum_of_squares = torch.zeros((), dtype=torch.float64)
        with torch.inference_mode(False), torch.enable_grad():
            model = copy.deepcopy(model).eval().requires_grad_()
            for index in indices:
                x = self._prepare_inputs(model, self.data.inputs(self._labeled_rows[[index]]))
                logits = get_logits(model(x)).cpu()[0, self._columns.tolist()]
                loss = F.cross_entropy(logits, self._labels[index].clone())
                gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
                gradient = torch.cat([tensor.flatten() for tensor in gradients]).cpu().double()
                total = total + gradient
                sum_of_squares = sum_of_squares + gradient**2
        count = len(indices)
        return total / count, (sum_of_squares - total**2 / count) / (count - 1), count

    def _iterate_batches(self, rows: np.ndarray) -> Iterator[Tensor]:
        return map(self.data.inputs, iterate_chunks(rows, get_batch_size(self.data.preprocessor.shape)))

    def _iterate_augmented_batches(self) -> Iterator[Tensor]:
        """Yield augmented labeled batches. Each has its own seed, because the model may also use random numbers."""
        generator = torch.Generator().manual_seed(0)
        for batch in self._iterate_batches(np.tile(self._labeled_rows, self._copy_count)):
            with use_seed(int(torch.randint(2**31, (), generator=generator))):
                augmented = self.augment(batch)
            yield augmented

    def _run_model(
        self, model: nn.Module, head: nn.Module | None, memory_format: torch.memory_format, batches: Iterable[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the logits and the features of all `batches`, as float32 on the CPU."""
        logits = []
        features = []
        for batch in batches:
            with capture_features(head) as captured:
                logits.append(get_logits(model(self._prepare_inputs(model, batch).clone(memory_format=memory_format))))
            features.append(captured[-1] if captured else logits[-1])
        return torch.cat(logits).float().cpu()[:, self._columns], torch.cat(features).float().cpu()


def _subsample_labels(labels: np.ndarray) -> np.ndarray:
    """Return the indices of up to `MAX_LABELED_SAMPLES` random labels, plus one of each class that those miss."""
    order = np.random.default_rng(0).permutation(len(labels))
    return np.union1d(order[np.unique(labels[order], return_index=True)[1]], order[:MAX_LABELED_SAMPLES])


def _select_network_to_inspect(model: nn.Module) -> nn.Module | None:
    """Return the source of features and weights: `model`, its first fold's network, or None if folds have none."""
    if not isinstance(model, FoldEnsemble):
        return model
    return model.members[0] if isinstance(model.members, FoldNetworks) else None


def _find_class_columns(data_classes: list[Label], model_classes: list[Label]) -> Tensor:
    """Return the column of the model's logits for each of `data_classes`."""
    indices = get_class_indices(model_classes, data_classes)
    if sorted(indices) != list(range(len(data_classes))):
        raise InputError(f"classes must be {data_classes} in the order of the model's logits, not {model_classes}.")
    return torch.as_tensor(indices.argsort())
