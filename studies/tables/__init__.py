"""Default studies on real tables, compared with baselines."""
