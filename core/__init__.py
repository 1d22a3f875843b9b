"""Code shared by the other layers: worlds, geometry, errors, caches, the training loop and runs."""
