"""A minimal training loop around semilearn's dataset, augmentations, network, train_step and hooks.

It replaces semilearn's trainer, which requires CUDA. It runs in semilearn's environment (`make peer`).
"""

import json
import sys
import time
import types
from argparse import Namespace
from collections.abc import Iterator
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms

from slamtune.models import build_model

sys.modules.setdefault("aim", types.ModuleType("aim"))  # an unused experiment logger that semilearn imports

from semilearn import BasicDataset
from semilearn.algorithms import name2alg
from semilearn.datasets.augmentation import RandAugment
from semilearn.nets.wrn import wrn_28_2

SEMILEARN_CONFIG = {
    **dict(ema_m=0.999, epoch=1, num_eval_iter=0, num_log_iter=0, use_cat=True, clip_grad=0, save_name="", save_dir=""),
    **dict(resume=False, gpu=0, rank=0, distributed=False, world_size=1, use_pretrain=False, pretrain_path=None),
    **dict(optim="SGD", lr=0.03, momentum=0.9, weight_decay=5e-4, layer_decay=1.0, num_warmup_iter=0),
    **dict(use_wandb=False, use_aim=False, ulb_loss_ratio=1.0, T=0.5, p_cutoff=0.95, hard_label=True),
    **dict(unsup_warm_up=0.4, mixup_alpha=0.75, mixup_manifold=False, rot_loss_ratio=0.5, kl_loss_ratio=0.5),
    **dict(thresh_warmup=True, ema_p=0.999, use_quantile=False, clip_thresh=False, ent_loss_ratio=0.001),
    **dict(dist_align=True, dist_uniform=True, n_sigma=2, per_class=False),
}  # fmt: skip


class SmallNetwork(nn.Module):
    """slamtune's "cnn" with semilearn's network interface and torch's standard pooling layer."""

    def __init__(self, input_shape: tuple[int, ...], num_classes: int) -> None:
        super().__init__()
        network: Any = build_model("cnn", input_shape, num_classes)
        _, *layers, _, head = network  # without the input normalization and the pooling layer
        self.head = head
        self.body = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.num_features = head.in_features

    def forward(self, x: torch.Tensor, only_fc: bool = False, only_feat: bool = False) -> Any:
        if only_fc:
            return self.head(x)
        features = self.body(x)
        return features if only_feat else {"logits": self.head(features), "feat": features}


def compute_pixel_statistics(x: np.ndarray) -> tuple[float, float]:
    """Return the mean and the standard deviation of the first 1,000 uint8 images, scaled to [0, 1]."""
    return x[:1000].mean() / 255, x[:1000].std() / 255


def build_transforms(x: np.ndarray, flip: bool) -> tuple[transforms.Compose, transforms.Compose]:
    """Return semilearn's weak and strong augmentation for the images `x`."""
    size = x.shape[1]
    geometric = [transforms.Resize(size), transforms.RandomCrop(size, padding=size // 8, padding_mode="reflect")]
    if flip:
        geometric.append(transforms.RandomHorizontalFlip())
    rand_augment = [RandAugment(3, 5)]
    if x.ndim == 3:  # RandAugment's operations accept only RGB images
        rand_augment = [lambda image: image.convert("RGB"), *rand_augment, lambda image: image.convert("L")]
    normalize = [transforms.ToTensor(), transforms.Normalize(*compute_pixel_statistics(x))]
    return transforms.Compose(geometric + normalize), transforms.Compose(geometric + rand_augment + normalize)


def build_training(
    algorithm: str,
    model: str,
    x: np.ndarray,
    y: np.ndarray,
    *,
    steps: int,
    batch_size: int,
    unlabeled_ratio: int,
    device: str = "cpu",
    flip: bool = True,
    **config_overrides: Any,
) -> tuple[Any, Iterator[int]]:
    """Return semilearn's algorithm object, and an iterator that trains one step at a time and yields the step count.

    Args:
        algorithm: slamtune's name of the algorithm.
        model: "cnn" or "wrn-28-2".
        y: The labels, with -1 for unlabeled images.
        flip: Whether the augmentations include horizontal flips.
        **config_overrides: Replacements for values of SEMILEARN_CONFIG.
    """
    name = algorithm.replace("-", "")
    weak, strong = build_transforms(x, flip)
    class_count = int(y.max()) + 1
    labeled = BasicDataset(name, x[y >= 0], y[y >= 0], class_count, weak, False, strong)
    unlabeled = BasicDataset(name, x[y < 0], None, class_count, weak, True, strong)
    base_class: Any = name2alg[name]

    class InMemoryAlgorithm(base_class):
        def set_dataset(self) -> dict:
            return {"train_lb": labeled}

        def set_data_loader(self) -> None:
            return None

    def build_network(num_classes: int, **_: Any) -> nn.Module:
        if model == "cnn":
            channel_count = 1 if x.ndim == 3 else 3
            return SmallNetwork((channel_count, x.shape[1], x.shape[1]), num_classes)
        return wrn_28_2(False, None, num_classes=num_classes)

    config = SEMILEARN_CONFIG | {"algorithm": name, "num_classes": class_count, "num_train_iter": steps}
    config |= {"ulb_dest_len": len(unlabeled), "amp": device == "cuda"} | config_overrides
    trainer = InMemoryAlgorithm(Namespace(**config), build_network)
    trainer.model.to(device).train()
    trainer.ema_model.to(device)
    update_hook = trainer.hooks_dict["ParamUpdateHook"]
    ema_hook = trainer.hooks_dict["EMAHook"]
    ema_hook.before_run(trainer)
    input_names = signature(trainer.train_step).parameters

    def build_loader(dataset: BasicDataset, size: int) -> DataLoader:
        sampler = RandomSampler(dataset, replacement=True, num_samples=size * steps)
        return DataLoader(dataset, size, sampler=sampler, num_workers=8 if device == "cuda" else 0)

    def iterate_steps() -> Iterator[int]:
        labeled_loader = build_loader(labeled, batch_size)
        unlabeled_loader = build_loader(unlabeled, batch_size * unlabeled_ratio)
        for labeled_batch, unlabeled_batch in zip(labeled_loader, unlabeled_loader, strict=True):
            batch = labeled_batch | unlabeled_batch
            inputs = {key: value.to(device) for key, value in batch.items() if key in input_names}
            trainer.out_dict, trainer.log_dict = trainer.train_step(**inputs)
            update_hook.after_train_step(trainer)
            ema_hook.after_train_step(trainer)
            trainer.it += 1
            yield trainer.it

    return trainer, iterate_steps()


def main() -> None:
    """Train for each JSON request on standard input, and print "seconds" and a JSON list of the step times."""
    for line in sys.stdin:
        request = json.loads(line)
        torch.set_num_threads(request.pop("threads"))
        arrays = np.load(request.pop("arrays_path"))
        _, steps = build_training(x=arrays["x"], y=arrays["y"], **request)
        timestamps = [time.perf_counter() for _ in steps]
        print("seconds", json.dumps(np.diff(timestamps).tolist()), flush=True)


if __name__ == "__main__":
    main()
