"""What optuna-dashboard shows of a study: its attributes, notes and figures."""
