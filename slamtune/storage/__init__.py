"""Persistence of studies: the Optuna storage, the artifacts and the study directory. `StudyStore` is the interface."""
