"""Worlds, clips, labels and splits."""
