"""The built-in learners that train a network, one file for each."""
