"""From the arguments of `tune` to a study's configuration: its models, its learners and their search space."""
