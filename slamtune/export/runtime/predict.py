"""Run this model without slamtune or torch: python predict.py INPUT. requirements.txt lists what it needs.

`predict(samples)` and `predict_proba(samples)` take what slamtune's methods of those names take.
"""

import importlib
from pathlib import Path

_prefix = f"{__package__}." if __package__ else ""  # this file is a script, a module, or part of a package
_runtime = importlib.import_module(f"{_prefix}slamtune_runtime.export.runtime.model")
_model = _runtime.ExportedModel(Path(__file__).parent)

InputError = _runtime.InputError
classes = _model.classes
predict = _model.predict
predict_proba = _model.predict_proba

if __name__ == "__main__":
    _runtime.run_command(_model)
