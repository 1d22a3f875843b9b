import numba
import numpy as np
import pytest

from egoview.envs.rendering import portable_ops


def test_portable_op_compiles_without_reference_counting():
    """Guards Numba's private `_nrt` option: with it in effect, an operation cannot allocate."""

    @portable_ops._register_overloads(np.ones)
    def allocate_array(length):
        raise NotImplementedError

    with pytest.raises(numba.NumbaError, match="NRT required"):
        numba.njit(lambda: allocate_array(3))()
