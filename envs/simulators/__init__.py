"""Batched simulators, which hold a task's state and produce its observations."""
