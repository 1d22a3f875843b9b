"""Experiments that train or evaluate several runs."""
