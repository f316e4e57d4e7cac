"""Image data, from arrays and from files."""
