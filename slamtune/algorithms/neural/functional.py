"""Operations that several semi-supervised losses share.

The built-in losses put samples on axis 0 and classes on axis 1, and allow one more axis after those, as
`cross_entropy` does. A stacked network uses that axis to train all cross-validation folds at once.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from slamtune.training.interfaces import Batch
from slamtune.training.network import Network

ROW_BLOCK_SIZE = 16
SMOOTHING_START_PROGRESS = 0.4
TEMPERATURE_PER_SMOOTHING = 10


def encode_one_hot(labels: Tensor, class_count: int) -> Tensor:
    """Return float targets with the classes on axis 1."""
    return F.one_hot(labels, class_count).movedim(-1, 1).float()


def sharpen_probabilities(probabilities: Tensor, temperature: float) -> Tensor:
    """Raise `probabilities` to the power 1 / `temperature`, and renormalize them."""
    return (probabilities.log() / temperature).softmax(1)


def compute_smoothed_loss(logits: Tensor, labels: Tensor, smoothing: float, progress: float, reduction: str) -> Tensor:
    """Return the cross-entropy with label smoothing, which is off until `progress` reaches SMOOTHING_START_PROGRESS.

    Smoothing lowers any model's score, so it starts after the pruner's first comparisons across algorithms. The loss
    divides the logits by a temperature, so that the model stays confident enough for a threshold and for the score.
    """
    smoothing = smoothing if progress >= SMOOTHING_START_PROGRESS else 0.0
    temperature = 1 + TEMPERATURE_PER_SMOOTHING * smoothing
    return F.cross_entropy(logits / temperature, labels, reduction=reduction, label_smoothing=smoothing)


def apply_mixup(inputs: Tensor, targets: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Interpolate each sample with a random partner, by one Beta(`alpha`, `alpha`) draw per sample.

    The sample keeps the larger of the two weights.
    """
    sampling_device = "cpu" if inputs.device.type == "mps" else inputs.device  # MPS cannot sample from a Beta
    concentration = torch.full((len(inputs),), alpha, device=sampling_device)
    draws = torch.distributions.Beta(concentration, concentration, validate_args=False).sample().to(inputs.device)
    partner_weights = torch.minimum(draws, 1 - draws)
    partners = torch.randperm(len(inputs), device=inputs.device)

    def mix_rows(values: Tensor) -> Tensor:
        return values.lerp(values.index_select(0, partners), partner_weights.view(-1, *[1] * (values.ndim - 1)))

    return mix_rows(inputs), mix_rows(targets)


def forward_interleaved(network: Network, x: Tensor, batch_size: int) -> Tensor:
    """Return the logits of `x` from strided passes of `batch_size` rows, so that batch norm sees every part of `x`."""
    pass_count = len(x) // batch_size
    return torch.stack([network(x[start::pass_count]) for start in range(pass_count)], 1).flatten(0, 1)


class WeakToStrong:
    """One step of the FixMatch family: pseudo-labels from weak augmentations, then a loss on strong augmentations.

    The published recipe runs all augmentations in one forward pass. The fast recipe predicts the pseudo-labels without
    gradients, and skips masked samples.

    Attributes:
        probabilities: The class probabilities of the weakly augmented unlabeled samples, without gradients.
        confidence: Each sample's highest probability.
        pseudo_labels: The class that has it.
    """

    def __init__(self, network: Network, batch: Batch) -> None:
        self._network = network
        self._batch = batch
        weak = batch.weak(batch.unlabeled)
        if batch.published:
            logits = network(torch.cat([weak, self._augment_batch(slice(None))]))
            self.probabilities = logits[: len(weak)].detach().softmax(1)
            self._logits = logits[len(weak) :]
        else:
            self.probabilities = network.guess(weak)
        self.confidence, self.pseudo_labels = self.probabilities.max(1)

    def compute_loss(self, weights: Tensor, smoothing: float) -> tuple[Tensor, Tensor, Tensor]:
        """Add the supervised cross-entropy and the mean, by `weights`, of that against the pseudo-labels.

        Returns:
            The loss, and the logits and the weights of the strongly augmented samples that were not skipped.
        """
        label_count = len(self._batch.labels)
        rows = slice(None) if self._batch.published else select_unmasked_rows(weights)
        logits = self._logits if self._batch.published else self._network(self._augment_batch(rows))
        targets = torch.cat([self._batch.labels, self.pseudo_labels[rows]])
        losses = compute_smoothed_loss(logits, targets, smoothing, self._batch.progress, "none")
        loss = losses[:label_count].mean() + (losses[label_count:] * weights[rows]).sum() / weights.numel()
        return loss, logits[label_count:], weights[rows]

    def _augment_batch(self, rows: Tensor | slice) -> Tensor:
        """Concatenate the weakly augmented labeled samples and the strongly augmented unlabeled `rows`."""
        return torch.cat([self._batch.weak(self._batch.labeled), self._batch.strong(self._batch.unlabeled[rows])])


def select_unmasked_rows(weights: Tensor) -> Tensor | slice:
    """Select the rows with a nonzero weight, padded to whole blocks so that few kernel shapes are compiled.

    On an accelerator it selects every row, because counting them would synchronize with the host. It does so for a
    stacked network too, whose folds mask different rows.
    """
    if weights.device.type != "cpu" or weights.ndim > 1:
        return slice(None)
    block_count = max(1, -(-int(weights.count_nonzero()) // ROW_BLOCK_SIZE))
    return weights.argsort(descending=True, stable=True)[: block_count * ROW_BLOCK_SIZE]
