"""Loaders of training input for the `Data` constructors. They assign labels, IDs and columns; exports omit them."""
