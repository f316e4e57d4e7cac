"""Encoder selection: choosing the models that a study searches, on a subset, before all samples are encoded.

Constants:
    SUFFICIENT_CONSISTENCY, SUFFICIENT_LABEL_AGREEMENT: An encoder that reaches both is selected without training a
        network from scratch.
    MIN_CONSISTENCY_RATIO: The fraction of the encoder's consistency that such a network must reach in the encoder's
        feature space.
    MAX_PIXEL_CONSISTENCY_RATIO: The fraction of that network's consistency in pixel space that the encoder must
        fall below.
    LABEL_AGREEMENT_TOLERANCE: How far the network may trail in label agreement, since its training is short and it
        is evaluated in the encoder's feature space.
    SCORE_TOLERANCE: Encoders whose selection score is this close to the best are searched too.
    MAX_CPU_IMAGES_TO_UPSCALE: On a CPU, larger datasets stay at the default resolution.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from slamtune.algorithms.neural.freematch import FreeMatch
from slamtune.algorithms.neural.supervised import Supervised
from slamtune.augment import Augment
from slamtune.config.models import match_resolution
from slamtune.data import Data, get_batch_size
from slamtune.data.preprocessor import iterate_chunks
from slamtune.encoders import Encoder, ModelUnavailableError, create_encoder, is_encoder, list_resolution_variants
from slamtune.models import build_model, use_eval_mode
from slamtune.search.selection_subset import EmbeddingSpace, SelectionSubset
from slamtune.training import BatchSampler, Hardware, Trainer, use_one_thread

SUFFICIENT_CONSISTENCY = 0.87
SUFFICIENT_LABEL_AGREEMENT = 0.7
MIN_CONSISTENCY_RATIO = 0.4
MAX_PIXEL_CONSISTENCY_RATIO = 2 / 3
LABEL_AGREEMENT_TOLERANCE = 0.05
SCORE_TOLERANCE = 0.05
MAX_CPU_IMAGES_TO_UPSCALE = 5000


@dataclass
class EncoderSelection:
    """The result of encoder selection.

    Attributes:
        models: The names of the models that trials search.
        metrics: For each evaluated model, its name and the result of `EmbeddingSpace.compute_metrics`.
        messages: Messages for the study's summary.
        unfitted_encoders: The encoders among `models` that are loaded and not yet fitted, by name.
    """

    models: list[str] = field(default_factory=list)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    unfitted_encoders: dict[str, Encoder] = field(default_factory=dict)


def select_models(
    data: Data, names: Sequence[str], *, hardware: Hardware, seed: int = 0, augment: Any = None
) -> EncoderSelection:
    """Select among `names` either the networks trained from scratch, or the best encoders at their best resolutions.

    All text encoders are selected, and the ensemble weights them. An encoder that cannot be downloaded is skipped
    with a note.

    Raises:
        ModelUnavailableError: If every model in `names` is skipped.
    """
    selection = EncoderSelection()
    networks = [name for name in names if not is_encoder(name)]
    encoders = {}
    errors = []
    for name in filter(is_encoder, names):
        try:
            encoders[name] = create_encoder(name, match_resolution(data, [name]), hardware)
        except ModelUnavailableError as error:
            errors.append(error)
            selection.messages.append(f"The study skipped {name}. {error}")
    candidates = [*networks, *encoders]
    if errors and not candidates:
        raise errors[0]
    if not encoders or data.preprocessor.kind != "images":
        selection.models = candidates
        selection.unfitted_encoders = encoders
        selection.messages += dict.fromkeys(text for item in encoders.values() for text in item.get_warnings(data))
    elif len(candidates) == 1 and not _list_larger_resolutions(candidates[0], data, hardware):
        selection.models = list_resolution_variants(candidates[0])[:1]
    else:
        selector = _ImageModelSelector(selection, SelectionSubset(data, seed), hardware)
        selector.compare_models(networks, encoders, Augment.from_argument(augment), seed)
    return selection


@dataclass
class _ImageModelSelector:
    """Compares candidate models on `subset`, and records the outcome in `selection`."""

    selection: EncoderSelection
    subset: SelectionSubset
    hardware: Hardware

    def compare_models(self, networks: list[str], encoders: dict[str, Encoder], augment: Augment, seed: int) -> None:
        spaces = {name: self._evaluate_encoder(list_resolution_variants(name)[0], encoders[name]) for name in encoders}
        best_name, best = max(spaces.items(), key=lambda item: item[1].selection_score)
        if networks and not _is_sufficient(best.metrics):
            predictions = self._predict_from_scratch(networks[0], augment, seed)
            metrics = best.compute_metrics(predictions)
            pixel_consistencies = list(map(self.subset.compute_pixel_consistency, (predictions, best.predictions)))
            self.selection.metrics.append({"model": networks[0], **metrics})
            if _is_network_better(metrics, best.metrics, pixel_consistencies, self.subset.has_test_set):
                self.selection.models = networks
                self.selection.messages.append(f"A short run of {networks[0]} from scratch outperformed {best_name}.")
                return
        selected = [name for name in spaces if spaces[name].selection_score >= best.selection_score - SCORE_TOLERANCE]
        self.selection.models = [self._select_resolution(name, spaces[name]) for name in selected]
        if rejected := ", ".join(name for name in [*networks, *encoders] if name not in selected):
            image_count = len(self.subset.rows)
            self.selection.messages.append(f"On {image_count:,} images, {best_name} was chosen over {rejected}.")

    def _evaluate_encoder(self, name: str, encoder: Encoder | None = None) -> EmbeddingSpace:
        data = match_resolution(self.subset.data, [name])
        encoder = create_encoder(name, data, self.hardware) if encoder is None else encoder
        space = EmbeddingSpace(self.subset, encoder.encode(self.subset.select_rows(data)))
        self.selection.metrics.append({"model": name, **space.metrics})
        return space

    def _select_resolution(self, name: str, best: EmbeddingSpace) -> str:
        """Raise the resolution while the selection score, or the less noisy consistency, improves; return the name."""
        best_name = list_resolution_variants(name)[0]
        for larger_name in _list_larger_resolutions(name, self.subset.data, self.hardware):
            space = self._evaluate_encoder(larger_name)
            is_more_consistent = space.metrics["consistency"] > best.metrics["consistency"]
            if space.selection_score <= best.selection_score and not is_more_consistent:
                break
            best_name = larger_name
            best = space
        return best_name

    def _predict_from_scratch(self, name: str, augment: Augment, seed: int) -> np.ndarray:
        """Train the network `name` briefly, and return the classes that it predicts for the subset."""
        data = self.subset.hide_test_labels()
        learner_class = FreeMatch if len(data.unlabeled) else Supervised
        learner = learner_class(batch_size=32, unlabeled_ratio=3)
        build_network = partial(build_model, name, data.preprocessor.shape, len(data.classes), data.scaling)
        sampler = BatchSampler(data, self.hardware)
        steps = 1000 if self.hardware.device.type == "cuda" else 300
        trainer = Trainer(learner, build_network, sampler, augment.build_augmentations(data), steps=steps, seed=seed)
        with use_one_thread() if name == "cnn" else nullcontext():
            [checkpoint] = trainer.run_training(1)
        batches = map(data.inputs, iterate_chunks(self.subset.rows, get_batch_size(data.preprocessor.shape)))
        with use_eval_mode(checkpoint.model):
            return torch.cat([checkpoint.model(x.to(self.hardware.device)).argmax(1) for x in batches]).cpu().numpy()


def _list_larger_resolutions(name: str, data: Data, hardware: Hardware) -> list[str]:
    """Return `name` at each resolution above the default that the device is fast enough for."""
    if hardware.device.type == "cuda":
        return list_resolution_variants(name)[1:]
    return list_resolution_variants(name)[1:2] if len(data) <= MAX_CPU_IMAGES_TO_UPSCALE else []


def _is_sufficient(metrics: dict[str, Any]) -> bool:
    agrees = metrics["label_agreement"] is None or metrics["label_agreement"] >= SUFFICIENT_LABEL_AGREEMENT
    return agrees and metrics["consistency"] >= SUFFICIENT_CONSISTENCY


def _is_network_better(network: dict, encoder: dict, pixel_consistencies: list[float], has_test_set: bool) -> bool:
    """Compare the metrics of a `network` trained from scratch and an `encoder`; `pixel_consistencies` has both."""
    if has_test_set:
        return network["accuracy"] > encoder["accuracy"]
    agreement = encoder["label_agreement"]
    agrees = agreement is None or network["label_agreement"] >= agreement - LABEL_AGREEMENT_TOLERANCE
    wins_on_pixels = pixel_consistencies[1] < MAX_PIXEL_CONSISTENCY_RATIO * pixel_consistencies[0]
    return agrees and wins_on_pixels and network["consistency"] >= MIN_CONSISTENCY_RATIO * encoder["consistency"]
