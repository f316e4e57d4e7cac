"""Batched weak and strong augmentations, with independent random parameters for each sample."""

from slamtune.augment.options import Augment, Augmentations
