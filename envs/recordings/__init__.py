"""Readers of recordings: videos and image sequences, with their times, poses and commands."""
