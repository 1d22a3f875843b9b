"""Encoders that can be trained only by their own pretraining method."""
