"""Numba kernels that render meshes and panoramas, bake lighting and detect collisions."""
