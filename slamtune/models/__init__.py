"""Factories that return a plain `nn.Module`, and functions that inspect one."""

from slamtune.models.custom import ModelFunction, check_custom_model
from slamtune.models.factory import build_model, check_model, get_default_model
from slamtune.models.inspection import get_device, get_dtype, get_logits, inspect_layers, use_eval_mode
from slamtune.models.layers import build_linear_head
from slamtune.models.members import build_fold_ensemble
