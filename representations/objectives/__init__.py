"""Pretraining methods. A new one is a module here and an entry in `registry.METHODS`."""
