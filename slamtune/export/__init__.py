"""A predictor as a directory that runs with onnxruntime, without slamtune or torch."""

from slamtune.export.aggregation import aggregate_model
from slamtune.export.writer import export_predictor
