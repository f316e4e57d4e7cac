"""The network in training, with the exponential moving average (EMA) of its weights."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from slamtune.data import Data
from slamtune.models.inspection import LayerInfo, capture_features, get_logits, inspect_layers, select_memory_format
from slamtune.training.hardware import Hardware


@dataclass(eq=False)
class Network:
    """The `network` that `Algorithm.loss` receives.

    It runs the model in the fastest memory format and precision for the hardware. Results are always float32.

    Attributes:
        model: The model that is trained.
        layer_info: The layers of `model` that produce the logits.
        memory_format: The memory format that inputs are converted to.
        bfloat16: Whether forward passes use bfloat16 autocast.
        ema_model: The exponential moving average of `model`, in eval mode.
    """

    model: nn.Module
    layer_info: LayerInfo
    memory_format: torch.memory_format = torch.contiguous_format
    bfloat16: bool = False

    def __post_init__(self) -> None:
        self.ema_model = copy.deepcopy(self.model).requires_grad_(False).eval()
        self._ema_tensors = [tensor for tensor in self.ema_model.state_dict().values() if tensor.is_floating_point()]
        self._model_tensors = [tensor for tensor in self.model.state_dict().values() if tensor.is_floating_point()]

    @classmethod
    def from_model(cls, model: nn.Module, hardware: Hardware, data: Data) -> Network:
        """Move `model` to the device, and select the fastest memory format and precision.

        Args:
            model: The untrained model.
            hardware: The device and the precision of the study.
            data: The training data, of which two samples are run through the model.

        Returns:
            The network.
        """
        sample = data.inputs(data.labeled[:2]).to(hardware.device)
        layer_info = inspect_layers(model.to(hardware.device).train(), sample, len(data.classes))
        if data.preprocessor.kind != "images":
            return cls(model, layer_info)  # on small matrices, casts to bfloat16 cost more than they save
        memory_format = torch.contiguous_format
        if all(tensor.ndim < 5 for tensor in model.state_dict().values()):  # Conv3d weights cannot be channels_last
            memory_format = select_memory_format(model.to(memory_format=torch.channels_last), sample)
            model.to(memory_format=memory_format)
        return cls(model, layer_info, memory_format, hardware.bfloat16)

    def __call__(self, x: Tensor) -> Tensor:
        """Run the model in training mode.

        Args:
            x: A batch of N inputs.

        Returns:
            (N, classes) logits, with gradients.
        """
        return self._compute_logits(self.model, x)

    def with_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Run the model in training mode, and also return its penultimate features.

        Args:
            x: A batch of N inputs.

        Returns:
            (N, classes) logits and the (N, n_features) input of the last layer, both with gradients. If the model has
            no linear or convolutional layer, the features are the logits.
        """
        with capture_features(self.layer_info.head) as features:
            logits = self(x)
        return logits, features[-1].float() if features else logits

    @torch.no_grad()
    def guess(self, x: Tensor) -> Tensor:
        """Predict soft pseudo-labels with the current weights.

        The model stays in training mode, so dropout is active and batch norm updates its running statistics.

        Args:
            x: A batch of N inputs.

        Returns:
            (N, classes) class probabilities, without gradients.
        """
        return self(x).softmax(1)

    @torch.no_grad()
    def teacher(self, x: Tensor) -> Tensor:
        """Predict with the exponential moving average of the weights (the EMA teacher), in eval mode.

        Args:
            x: A batch of N inputs.

        Returns:
            (N, classes) class probabilities, without gradients.
        """
        return self._compute_logits(self.ema_model, x).softmax(1)

    def update_ema(self, weight: float) -> None:
        """Interpolate the EMA's weights and batch norm statistics towards the model's. The trainer calls this.

        Args:
            weight: 1 minus the decay.
        """
        torch._foreach_lerp_(self._ema_tensors, self._model_tensors, weight)

    def _compute_logits(self, model: nn.Module, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bfloat16):
            return get_logits(model(x.contiguous(memory_format=self.memory_format))).float()
