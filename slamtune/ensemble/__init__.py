"""Weighted ensembles of trials: their modules, their weights and the selection of their members."""
