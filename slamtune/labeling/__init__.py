"""Active learning, the labeling file, and the detection of label errors."""
