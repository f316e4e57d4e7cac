"""A user-defined model either trains, or raises an error that says how to correct it."""

import copy
import pickle
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torchvision
from torch import nn

from slamtune import InputError
from slamtune.models import build_model, check_custom_model, check_model, get_default_model, get_dtype, inspect_layers
from slamtune.seeding import use_seed
from tests.helpers import generate_stripes, have_equal_weights
from tests.test_training import build_trainer

SAMPLE = torch.rand(2, 1, 8, 8, generator=torch.Generator().manual_seed(0))


class CustomOutputCNN(nn.Module):
    """A small CNN that returns a mode-dependent function of its logits and those of an auxiliary head."""

    def __init__(self, n_classes, in_training=None, in_eval=None):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
        self.auxiliary_head = nn.Linear(8, n_classes)
        self.head = nn.Linear(8, n_classes)
        self.output_functions = {True: in_training, False: in_eval}

    def forward(self, x):
        features = self.body(x).squeeze()
        format_output = self.output_functions[self.training]
        auxiliary = self.auxiliary_head(features) if self.training else None
        return format_output(self.head(features), auxiliary) if format_output else self.head(features)


def make_output_factory(format_output):
    return partial(CustomOutputCNN, in_training=format_output, in_eval=format_output)


def make_linear_factory(*final_layers):
    return lambda n: nn.Sequential(nn.Flatten(), nn.Linear(64, n), *copy.deepcopy(final_layers))


def build_conv3d_model(n):
    return nn.Sequential(nn.Unflatten(1, (1, 1)), nn.Conv3d(1, 4, (1, 3, 3)), nn.Flatten(), nn.Linear(144, n))


VALID_MODELS = {
    "squeeze": CustomOutputCNN,
    "log-softmax": make_linear_factory(nn.LogSoftmax(1)),
    "tuple in training": partial(CustomOutputCNN, in_training=lambda logits, auxiliary: (logits, auxiliary)),
    "tuple": make_output_factory(lambda logits, auxiliary: (logits, auxiliary)),
    "dict": make_output_factory(lambda logits, auxiliary: {"auxiliary": auxiliary, "logits": logits}),
    "object": make_output_factory(lambda logits, auxiliary: SimpleNamespace(logits=logits)),
    "conv3d": build_conv3d_model,
    "lazy": lambda n: nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(n)),
    "float64": lambda n: make_linear_factory()(n).double(),
    "bfloat16": lambda n: make_linear_factory()(n).bfloat16(),
    "classes by name": lambda width=64, num_classes=10: nn.Sequential(nn.Flatten(), nn.Linear(width, num_classes)),
}


@pytest.mark.parametrize("function", VALID_MODELS.values(), ids=VALID_MODELS)
def test_valid_model_trains_loads_and_predicts_one_sample(images, function):
    check_custom_model(function, SAMPLE, 2)
    *_, last = build_trainer(images, "supervised", steps=80, model=function, learning_rate=0.1).run_training(1)
    loaded = build_model(function, (1, 8, 8), 2).eval()
    loaded.load_state_dict(last.model.state_dict())
    x, _, true_labels = generate_stripes(seed=1)
    x = torch.tensor(x[:, None] / 255).float()
    assert (loaded(x).argmax(1).numpy() == true_labels).mean() > 0.9
    torch.testing.assert_close(loaded(x[:1]), loaded(x)[:1])


SHARED_LAYER = nn.Linear(64, 2)
INVALID_MODELS = [
    (make_linear_factory(nn.Softmax(1)), "Remove the final softmax"),
    (make_linear_factory(nn.Sigmoid(), nn.Unflatten(1, (2, 1)), nn.Flatten()), "Remove the final sigmoid"),
    (make_linear_factory(nn.Tanh()), "Remove the final tanh"),
    (partial(CustomOutputCNN, in_eval=lambda logits, _: logits.sigmoid()), "final sigmoid"),
    (partial(CustomOutputCNN, in_training=lambda logits, _: logits.softmax(-1)), "final softmax"),
    (make_output_factory(lambda logits, _: logits.exp() / logits.exp().sum(-1, keepdim=True)), "final softmax"),
    (make_output_factory(lambda logits, _: logits.log_softmax(1)), r"flatten\(1\), not squeeze"),
    (partial(CustomOutputCNN, in_training=lambda logits, auxiliary: (auxiliary, logits)), "Return the logits first"),
    (make_output_factory(lambda logits, _: logits.detach()), "no gradient"),
    (partial(CustomOutputCNN, in_training=lambda logits, _: logits[:, :1]), "one logit per class"),
    (lambda n: nn.Conv2d(3, n, 8), "1 channel of 8 x 8"),
    (lambda n: nn.Sequential(nn.Flatten(), nn.Linear(784, n)), "image_size="),
    (lambda n: make_linear_factory()(10), "has 2 classes"),
    (lambda n: make_linear_factory()(n).requires_grad_(False), "no parameters to train"),
    (lambda n: nn.Sequential(nn.Flatten(), SHARED_LAYER), "same weights"),
    (lambda: make_linear_factory()(2), "given the number of classes"),
    (lambda n: "resnet", "must return a torch.nn.Module"),
]


@pytest.mark.parametrize(("function", "message"), INVALID_MODELS)
def test_invalid_model_raises_with_a_hint(function, message):
    with pytest.raises(InputError, match=message):
        check_custom_model(function, SAMPLE, 2)


@pytest.mark.parametrize(
    "function", [torchvision.models.resnet18, partial(torchvision.models.googlenet, init_weights=False)]
)
def test_torchvision_functions_receive_the_class_count_by_keyword(function):
    assert check_custom_model(function, torch.zeros(2, 3, 32, 32), 3).fc.out_features == 3


def test_validation_preserves_weights_and_rng_state():
    rng_state = torch.get_rng_state()
    checked = check_custom_model(CustomOutputCNN, SAMPLE, 2)
    assert torch.equal(rng_state, torch.get_rng_state())
    with use_seed(0):
        assert have_equal_weights(checked, CustomOutputCNN(2))
    assert pickle.loads(pickle.dumps(checked)).eval()(SAMPLE[:1]).shape == (1, 2)


def test_inspect_layers_rejects_a_final_softmax():
    with pytest.raises(InputError, match="final softmax"):
        inspect_layers(make_linear_factory(nn.Softmax(1))(2), SAMPLE, 2)


def test_model_dtype_defaults_to_float32():
    assert (get_dtype(nn.Linear(1, 1).bfloat16()), get_dtype(nn.ReLU())) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize(
    ("kind", "shape", "on_cpu", "on_gpu", "incompatible"),
    [
        ("features", (5,), "mlp", "mlp", "cnn"),
        ("signals", (3, 40), "cnn", "cnn", "wrn-28-2"),
        ("images", (3, 32, 32), "cnn", "wrn-28-2", "mlp"),
        ("images", (3, 32, 65), "cnn", "cnn", "mlp"),
    ],
)
def test_default_and_allowed_models_depend_on_the_data_kind(kind, shape, on_cpu, on_gpu, incompatible):
    assert (get_default_model(kind, shape, True), get_default_model(kind, shape, False)) == (on_cpu, on_gpu)
    check_model(on_gpu, shape)
    with pytest.raises(InputError, match=f"does not take {kind}. Use model='{on_cpu}'"):
        check_model(incompatible, shape)
