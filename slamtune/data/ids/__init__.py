"""Sample IDs, and labels that are given by ID."""
