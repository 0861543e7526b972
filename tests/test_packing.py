import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gossipnet import InputError, packing

DTYPES = st.sampled_from([np.bool_, np.uint8, np.int64, np.float32, np.float64])
SHAPES = arrays.array_shapes(min_dims=0, min_side=0)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(arrays.arrays(DTYPES, SHAPES), max_size=3))
def test_arrays_come_back_exactly_and_read_only(listed):
    message = packing.loads(
        packing.dumps({"arrays": [array.T for array in listed], "n": np.int64(3)})
    )
    assert message["n"] == 3
    for sent, received in zip(listed, message["arrays"], strict=True):
        np.testing.assert_array_equal(received, sent.T, strict=True)
        assert not received.flags.writeable


def test_any_plain_key_and_any_text_come_back():
    message = {0: "zero", -2.5: None, None: {True: "caf\udce9.py"}}
    assert packing.loads(packing.dumps(message)) == message


def test_content_that_is_cut_short_is_malformed():
    content = packing.dumps({"x": np.arange(8.0)})
    for length in range(len(content)):
        with pytest.raises(packing.Malformed):
            packing.loads(content[:length])


def test_objects_neither_leave_nor_arrive():
    with pytest.raises(InputError, match="cannot encode"):
        packing.pack(np.array([print]))
    forged = msgpack.packb(msgpack.ExtType(1, msgpack.packb(["|O", [1]])))
    with pytest.raises(ValueError, match="malformed"):
        packing.unpack([forged, bytes(8)])
