"""Classical estimators on features: one file each, with its hyperparameters and its fit."""
