"""Gymnasium and Stable-Baselines3 interfaces to the simulators."""
