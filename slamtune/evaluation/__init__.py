"""Predictions and their accuracy: the cross-validated estimate, `evaluate` and the monitor."""
