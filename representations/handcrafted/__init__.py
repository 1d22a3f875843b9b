"""Handcrafted descriptors, which have no trainable parameters."""
