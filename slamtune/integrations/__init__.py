"""slamtune inside scikit-learn and PyTorch Lightning."""
