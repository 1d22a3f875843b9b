"""Evaluation rollouts, metrics and confidence intervals."""
