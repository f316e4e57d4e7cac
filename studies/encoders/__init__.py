"""Default studies on images and texts, compared with baselines."""
