"""The labeling workflow: active learning, the accuracy estimate, label errors and classes without labels."""
