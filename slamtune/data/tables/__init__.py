"""Tabular data: column type inference, feature encoding and labels."""
