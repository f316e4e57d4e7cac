"""The `augment=` argument, and the augmentation functions that are built from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from slamtune.augment.features import FeatureAugmentation, PrecomputedAugmentation
from slamtune.augment.images import ImageAugmentation
from slamtune.augment.policies import RandAugment, Transform
from slamtune.augment.signals import SignalAugmentation
from slamtune.checks import InputError, check_name
from slamtune.data import Data
from slamtune.seeding import use_seed


class Augmentations(NamedTuple):
    """The weak and strong augmentation. Each maps a batch of model inputs to a batch of the same shape."""

    weak: Transform
    strong: Callable[..., Tensor]

    def with_strength(self, strength: float) -> Augmentations:
        """Return a copy whose strong augmentation, which must be built in, has its magnitudes scaled by `strength`."""
        return self if strength == 1 else Augmentations(self.weak, partial(self.strong, strength=strength))


@dataclass(frozen=True, kw_only=True)
class Augment:
    """Data augmentation options: which transformations preserve a sample's class.

    Pass it as `augment=`. The defaults preserve the class of digits, text and colored objects. The five boolean
    options apply to images only.

    Args:
        flip: Apply random horizontal flips.
        flip_vertical: Apply random vertical flips.
        quarter_turns: Apply random rotations by multiples of 90 degrees. This disables ReMixMatch's rotation loss.
        colour: Apply saturation and color balance jitter, and solarization, in the strong augmentation.
        lighting: Apply brightness and contrast jitter in the strong augmentation. Disable it if intensity
            distinguishes the classes.
        weak: A function that replaces the built-in weak augmentation. It takes a float32 batch, may modify it in
            place, and returns a float32 batch of the same shape. Images have shape (N, C, H, W) and lie in [0, 1].
        strong: A function of the same kind that replaces the built-in strong augmentation.

    Raises:
        InputError: If a boolean option is not a bool, or `weak` or `strong` is neither callable nor None.

    Example:
        >>> import torch
        >>> import slamtune
        >>> augment = slamtune.Augment(flip=True, strong=lambda batch: batch * (torch.rand_like(batch) > 0.3))
        >>> augment.flip, augment.flip_vertical
        (True, False)
    """

    flip: bool = False
    flip_vertical: bool = False
    quarter_turns: bool = False
    colour: bool = False
    lighting: bool = True
    weak: Transform | None = None
    strong: Transform | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in Augmentations._fields and not (value is None or callable(value)):
                raise InputError(f"augment option {name!r} must be a function of a batch, not {value!r}.")
            if name not in Augmentations._fields and not isinstance(value, bool):
                raise InputError(f"augment option {name!r} must be True or False, not {value!r}.")

    @classmethod
    def from_argument(cls, augment: Any) -> Augment:
        """Convert any form of the `augment=` argument to an `Augment`.

        Args:
            augment: An `Augment`, a dict of its options, the name or names of options to enable, a (weak, strong)
                pair of functions, or None for the defaults.

        Returns:
            The validated options.

        Raises:
            InputError: If `augment` has none of these forms, or an option's name or value is invalid.
        """
        if isinstance(augment, cls):
            return augment
        options = [augment] if isinstance(augment, str) else augment or {}
        if isinstance(options, list | tuple):
            is_pair = len(options) == 2 and all(map(callable, options))
            options = {"weak": options[0], "strong": options[1]} if is_pair else dict.fromkeys(options, True)
        if not isinstance(options, Mapping):
            raise InputError(f"augment must be a dict of options or (weak, strong) functions, not {augment!r}.")
        for name in options:
            check_name("augment option", name, (field.name for field in fields(cls)))
        return cls(**options)

    def build_augmentations(self, data: Data, *, published: bool = False) -> Augmentations:
        """Build the weak and strong augmentation functions for a dataset.

        Args:
            data: The training data. User-defined functions are validated on two of its labeled samples.
            published: Use the image augmentations of the papers: reflection padding, and RandAugment.

        Returns:
            A named tuple of two functions, `weak` and `strong`.

        Raises:
            InputError: If an image option is set for other data, or a user-defined function changes the batch's
                shape or dtype.
        """
        flags = {name: value for name, value in vars(self).items() if name not in Augmentations._fields}
        built_in: ImageAugmentation | FeatureAugmentation | SignalAugmentation | PrecomputedAugmentation
        if data.preprocessor.kind == "images":
            built_in = ImageAugmentation(**flags, padding="reflection" if published else "border")
        elif changed := [name for name, value in flags.items() if value != getattr(Augment, name)]:
            raise InputError(f"augment option {changed[0]!r} is for images only. Remove it for this data.")
        elif data.preprocessor.kind == "features":
            built_in = FeatureAugmentation(data)
        else:
            built_in = SignalAugmentation() if data.preprocessor.kind == "signals" else PrecomputedAugmentation()
        weak = built_in.weak if self.weak is None else _wrap_custom_transform(self.weak, data)
        strong = RandAugment(built_in.weak) if published else built_in.strong
        return Augmentations(weak, strong if self.strong is None else _wrap_custom_transform(self.strong, data))


def _wrap_custom_transform(function: Transform, data: Data) -> Transform:
    """Validate a user-defined augmentation, and wrap it so that it receives a copy of one fold's batch at a time.

    The copy is needed because `function` may work in place. Folds are separated so that no sample leaks between them.
    """

    def apply_transform(batch: Tensor) -> Tensor:
        if batch.ndim > 1 + len(data.preprocessor.shape):
            return torch.stack([apply_transform(fold) for fold in batch.unbind(1)], 1)
        return function(batch.clone(memory_format=torch.contiguous_format))

    batch = data.inputs(data.labeled[:2])
    with use_seed(0):
        output = apply_transform(batch)
    if not isinstance(output, Tensor) or (output.shape, output.dtype) != (batch.shape, batch.dtype):
        actual = f"{output.dtype} {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"An augment function must return a float32 batch of shape {(*batch.shape,)}, not {actual}.")
    return apply_transform
