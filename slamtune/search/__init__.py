"""Running one trial and choosing the next: the study context, the scorer, the pruner and the sampler."""
