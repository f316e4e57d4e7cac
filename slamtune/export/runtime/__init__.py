"""The code of an export that is not preprocessing. It imports neither torch nor a module that does."""
