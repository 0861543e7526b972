import numpy as np

from gossipnet import recycling

SHAPE, DTYPE = (2, 2**20), np.dtype("f4")


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    first = recycling.empty(SHAPE, DTYPE)
    address, row = first.ctypes.data, first[1][::2]
    row[:] = 7
    del first
    second = recycling.empty(SHAPE, DTYPE)
    second[:] = 0
    assert (row == 7).all()
    del row
    assert recycling.empty(SHAPE, DTYPE).ctypes.data == address


def test_small_arrays_are_aligned_too():
    assert {recycling.aligned((size,), DTYPE).ctypes.data % 64 for size in range(1, 40)} == {0}
