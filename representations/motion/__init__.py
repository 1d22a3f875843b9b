"""Ego-motion between frames, its clustering, and regression of its effect on features."""
