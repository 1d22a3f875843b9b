"""Data sampling, losses and stages for training agents."""
