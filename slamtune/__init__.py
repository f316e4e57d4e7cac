"""Tune semi-supervised classifiers without a validation set.

The names in `__init__.pyi` are imported on first use, so that the command line starts without loading torch.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("SlamCallback")  # `import *` and `help` must work without Lightning
__dir__ = __all__.copy
