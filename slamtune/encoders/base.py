"""The base class of all encoders: fitting, encoding a dataset, and serialization."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from rich.progress import track
from torch import Tensor, nn

from slamtune.augment import Augmentations
from slamtune.checks import InputError
from slamtune.data import Data, FeaturePreprocessor
from slamtune.data.features import ViewsPreprocessor
from slamtune.data.preprocessor import iterate_chunks
from slamtune.data.tensors import TextBatch
from slamtune.encoders.cache import CACHE_ENABLED, caching
from slamtune.encoders.projection import NEIGHBOR_COUNT, Projection, select_width
from slamtune.models import use_eval_mode
from slamtune.models.pretrained import bytes_to_tensor
from slamtune.seeding import use_seed
from slamtune.terminal import console
from slamtune.training.hardware import Hardware, reuse_freed_memory

MAX_REFERENCE_ROWS = 10_000  # the samples that an encoder is fitted on
MAX_COLUMN_VARIANCE = 1 / 16  # of one non-text column, relative to the total variance of the text features
MAX_TOTAL_COLUMN_VARIANCE = 1 / 2  # of all non-text columns together
MAX_Z_SCORE = 5.0  # outliers in those columns are clipped to it


@dataclass(frozen=True)
class EncodedPreprocessor(FeaturePreprocessor):
    """The preprocessor of an encoder's features, which need no further standardization."""

    tag = "encoded"
    standardized = True

    columns: list[int] | None = None

    @property
    def feature_groups(self) -> list[int] | None:
        return self.columns


class Encoder(nn.Module):
    """A frozen feature extractor for texts or images.

    To add an encoder, subclass this class, implement `embed`, and call `register_encoder`. The base class centers,
    projects and normalizes the embeddings, and appends a table's non-text columns. A study stores `config` and
    `state_dict()`, and restores the encoder from them.

    Args:
        config: JSON-serializable arguments. A subclass that defines `__init__` takes this one argument, passes it
            on, and then creates its layers and buffers. The keys "width" (the maximum number of projection axes;
            without it there is no projection) and "groups" (of the non-text columns) belong to the base class.

    Attributes:
        config: The `config` argument. `create` and `fit` may add entries.
        fitted: Whether `fit` has run. The first call of `encode` runs it.
        storage_key: Identifies the registry entry in a stored study. For a custom encoder, it is the registered name.
        batch_size: The maximum number of samples in one call of `embed` while a dataset is encoded.

    Example:
        >>> import torch
        >>> from slamtune import Data
        >>> from slamtune.encoders import Encoder
        >>> class VowelCounts(Encoder):
        ...     def embed(self, inputs):
        ...         return torch.tensor([[text.count(vowel) for vowel in "aeiou"] for text in inputs])
        >>> data = Data.from_texts(["a banana", "three trees", "good food"], ["fruit", "plant", None])
        >>> VowelCounts({"width": 2, "groups": []}).encode(data).samples.shape
        (3, 2)
    """

    storage_key: str
    batch_size = 128

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        self.fitted = False
        if "width" in config:
            self.projection = Projection(config["width"])

    def embed(self, inputs: Any) -> Tensor:
        """Compute the embeddings of one batch. This is the only method that a subclass must implement.

        A sample's embedding must be deterministic, and must not depend on the rest of the batch.

        Args:
            inputs: For texts, a list of N strings. For images, a float32 tensor of shape (N, channels, height,
                width) on `self.device`, with values from 0 to 1.

        Returns:
            A tensor or NumPy array of shape (N, dimension), at any scale.

        Raises:
            NotImplementedError: If the subclass does not implement it.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement embed(inputs).")

    @classmethod
    def check_data(cls, name: str, data: Data) -> None:
        """Validate `name` and `data` before a study starts. Override it to add checks; it should download nothing.

        Args:
            name: The value of `model=`.
            data: The training data, which is of the registered input kind.

        Raises:
            InputError: In an override, if the encoder cannot take this name or data.
        """

    @classmethod
    def create(cls, name: str, data: Data, hardware: Hardware) -> Self:
        """Build an encoder for a new study. A stored study does not call it.

        Override it to load pretrained weights: call `super().create`, and load them into the result.

        Args:
            name: The value of `model=`, including any prefix.
            data: The training data.
            hardware: The device and precision of the study. The caller moves the encoder to that device.

        Returns:
            An unfitted encoder.
        """
        return cls({"groups": data.preprocessor.feature_groups, "width": select_width(data)})

    def fit(self, data: Data, rows: np.ndarray) -> None:
        """Fit the projection, without labels.

        Override it to learn from the data: store the result in `config` or in buffers, then call `super().fit`.

        Args:
            data: The training data. `data.inputs(rows)` is a batch of images, or has the strings in `.texts`.
            rows: The indices of the samples to fit on.

        Raises:
            InputError: If `embed` does not return one finite vector for each sample.
        """
        if "width" not in self.config:
            return
        batches = [self._embed_inputs(data.inputs(batch).to(self.device)) for batch in self.iterate_batches(rows)]
        embeddings = torch.cat(batches)
        if embeddings.ndim != 2 or len(embeddings) != len(rows) or not embeddings.isfinite().all():
            raise InputError(
                f"{type(self).__name__}.embed must return finite values of shape (samples, dimension). "
                f"For {len(rows):,} samples, its output has shape {tuple(embeddings.shape)}."
            )
        self.projection.fit(embeddings)

    @property
    def width(self) -> int:
        """The number of features that the fitted encoder returns."""
        axis_count = self.projection.axes.shape[1] if "width" in self.config else 0
        return axis_count + len(self.config.get("groups") or [])

    @property
    def device(self) -> torch.device:
        """The device that the encoder runs on."""
        return next(self.buffers()).device

    @property
    def preprocessor(self) -> EncodedPreprocessor:
        """The preprocessor that describes the features."""
        return EncodedPreprocessor(self.width)

    def forward(self, inputs: Any) -> Tensor:
        """Compute the features of one batch.

        Args:
            inputs: A batch from `Data.inputs`, on `self.device`.

        Returns:
            A tensor of shape (N, width).
        """
        if isinstance(inputs, TextBatch):
            return self.combine_features(self._embed_inputs(inputs), inputs.columns)
        return self.projection(self._embed_inputs(inputs))

    def combine_features(self, embeddings: Tensor, columns: Tensor) -> Tensor:
        """Project the embeddings of texts, and append the table's non-text columns, clipped and scaled.

        Args:
            embeddings: The result of `embed`, of shape (N, dimension).
            columns: The standardized non-text columns, of shape (N, columns).

        Returns:
            A tensor of shape (N, width).
        """
        features = self.projection(embeddings)
        variance = min(MAX_COLUMN_VARIANCE, MAX_TOTAL_COLUMN_VARIANCE / max(1, len(set(self.config["groups"]))))
        columns = columns.to(features).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)
        return torch.cat([features, columns * (variance * features.shape[1]) ** 0.5], 1)

    def encode(self, data: Data, augmentations: Augmentations | None = None) -> Data:
        """Encode a dataset, after fitting the encoder if it is unfitted.

        Args:
            data: The texts or images to encode.
            augmentations: A weak and a strong one, for images only. With them, each sample becomes a stack
                of feature vectors: the original, then the augmented ones that semi-supervised algorithms train on.

        Returns:
            A dataset of features with the rows, classes and labels of `data`.

        Raises:
            InputError: If `embed` does not return one finite vector for each sample.
        """
        with use_eval_mode(self), reuse_freed_memory(), caching():
            if not self.fitted:
                self.fit(data, sample_row_indices(data))
                self.fitted = True
            features = np.empty((len(data), self.width), np.float32)
            for rows in self.iterate_batches(np.arange(len(data))):
                features[rows] = self.compute_features(data, rows).cpu().numpy()
        if augmentations is None:
            return Data(features, self.preprocessor, data.classes, get_row_labels(data))
        samples = self._encode_augmentations(data, torch.from_numpy(features), augmentations)
        return Data(samples, ViewsPreprocessor(*samples.shape[1:]), data.classes, get_row_labels(data))

    def compute_features(self, data: Data, rows: np.ndarray) -> Tensor:
        """Compute the features of some samples, with the feature cache enabled.

        Args:
            data: The texts or images.
            rows: The indices of the samples in `data`.

        Returns:
            A tensor of shape (len(rows), width), on `self.device`.
        """
        with caching():
            return self(data.inputs(rows).to(self.device))

    def get_warnings(self, data: Data) -> list[str]:
        """Describe any loss of information in encoding, such as truncated texts. Override it to add warnings.

        Args:
            data: The training data.

        Returns:
            Messages for the study's summary. The base class has none.
        """
        return []

    def get_state(self) -> dict[str, Tensor]:
        """Serialize the encoder.

        Returns:
            The result of `get_tensors`, and under the key "encoder" the bytes of a JSON header with `config`.
        """
        header = json.dumps({"kind": self.storage_key, "fitted": self.fitted, "config": self.config})
        return {"encoder": bytes_to_tensor(header.encode()), **self.get_tensors()}

    def get_tensors(self) -> dict[str, Tensor]:
        """Collect the tensors to store. Override it and `restore` to store more than the state dict.

        Returns:
            CPU tensors by name. By default, they are the state dict.
        """
        return {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}

    @classmethod
    def restore(cls, config: dict[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        """Rebuild a stored encoder.

        Args:
            config: The stored `config`.
            tensors: The stored result of `get_tensors`.

        Returns:
            The encoder, on the CPU.

        Raises:
            RuntimeError: If `tensors` do not match the encoder's state dict.
        """
        encoder = cls(config)
        encoder.load_state_dict(tensors)
        return encoder

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode: a frozen encoder applies no dropout and updates no statistics.

        Args:
            mode: Ignored.

        Returns:
            The encoder.
        """
        return super().train(False)

    def iterate_batches(self, rows: np.ndarray) -> Iterable[np.ndarray]:
        """Split indices into batches, and show a progress bar in a terminal.

        Args:
            rows: The indices of samples.

        Returns:
            Consecutive slices of `rows`, with at most `batch_size` indices each.
        """
        batches = list(iterate_chunks(rows, self.batch_size))
        return track(batches, "encoding", console=console, transient=True, disable=not console.is_terminal)

    @property
    def _uses_bfloat16(self) -> bool:
        """True for the features that trials train on, if the device is fast in bfloat16. Prediction uses float32."""
        return self.config["bfloat16"] and CACHE_ENABLED.get() and Hardware.from_arguments(self.device).bfloat16

    def _bind_precision(self, network: Callable[[Any], Tensor]) -> Callable[[Any], Tensor]:
        """Wrap `network` so that it runs in the calling thread's current precision, on any thread."""
        uses_bfloat16 = self._uses_bfloat16

        def run_network(batch: Any) -> Tensor:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=uses_bfloat16):
                return network(batch).float()

        return run_network

    def _embed_inputs(self, inputs: Any) -> Tensor:
        embeddings = self.embed(inputs.texts if isinstance(inputs, TextBatch) else inputs)
        return torch.as_tensor(embeddings).to(self.projection.mean)

    def _encode_augmentations(self, data: Data, features: Tensor, augmentations: Augmentations) -> np.ndarray:
        """Stack each sample's `features` with those of its augmentations.

        A pretrained network is nearly invariant to augmentation, so nearest neighbors also serve as strong ones.
        """
        references = features[sample_row_indices(data)]
        batches = []
        with use_seed(0, self.device), use_eval_mode(self):
            for rows in self.iterate_batches(np.arange(len(data))):
                images = data.inputs(rows).to(self.device)
                original = features[rows]
                indices = (original @ references.T).topk(min(NEIGHBOR_COUNT + 1, len(references))).indices
                neighbors = references[indices[:, 1:]]
                weak, strong = (self(augment(images)).cpu() for augment in augmentations)
                stack = torch.stack([original, original.lerp(neighbors.mean(1), 0.5), weak, strong], 1)
                batches.append(torch.cat([stack, neighbors], 1).half().numpy())
        return np.concatenate(batches)


def sample_row_indices(data: Data, max_count: int = MAX_REFERENCE_ROWS) -> np.ndarray:
    """Return the sorted indices of a fixed random subset of `data`."""
    return np.sort(np.random.default_rng(0).permutation(len(data))[:max_count])


def get_row_labels(data: Data) -> np.ndarray:
    """Return the class index of each row of `data`, with -1 for unlabeled rows."""
    indices = np.full(len(data), -1)
    indices[data.labeled] = data.labels
    return indices
