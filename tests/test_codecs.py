import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gossipnet.errors import InputError
from gossipnet.network.codecs import (
    CODECS,
    BFloat16,
    Float16,
    Float32,
    PowerSGD,
    Quantize,
    RandomK,
    Sign,
    TopK,
    tensors_within,
)

ALL = [
    *(codec() for codec in CODECS.values()),
    TopK(count=3),
    RandomK(ratio=0.5, unbiased=True),
    Quantize(bits=1),
    Quantize(bits=11, unbiased=True),
]
quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def blocks(**elements):
    shapes = array_shapes(min_dims=2, max_dims=2, max_side=19)
    return arrays(np.float64, shapes, elements=st.floats(**elements))


def draws(values):
    return lambda width: np.random.default_rng(0).random((len(values), width))


def through(codec, values):
    return codec.decode(codec.encode(values, draws(values)), values.shape[1], values.dtype)


@pytest.mark.parametrize("codec", ALL, ids=repr)
@quick
@given(blocks(width=32), st.sampled_from([np.float32, np.float64]))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_numbers_travel_in_the_stated_bytes_and_rows_are_independent(codec, values, dtype):
    with np.errstate(invalid="ignore"):
        values = values.astype(dtype)
    count, width = values.shape
    encoded = codec.encode(values, draws(values))
    assert encoded.dtype == np.uint8 and encoded.flags.c_contiguous
    assert encoded.shape == (count, codec.size(width, dtype))
    decoded = codec.decode(encoded, width, dtype)
    assert decoded.dtype == dtype and decoded.shape == values.shape

    for row in range(count):
        alone = codec.encode(values[[row]], lambda many, row=row: draws(values)(many)[[row]])
        unaligned = np.frombuffer(b"?" + alone.tobytes(), np.uint8, offset=1)[None]
        np.testing.assert_array_equal(codec.decode(unaligned, width, dtype)[0], decoded[row])


@pytest.mark.parametrize("codec", ALL, ids=repr)
def test_bytes_do_not_depend_on_block_size_or_layout(codec):
    values = np.random.default_rng(1).normal(size=(5, 9001))
    encoded = codec.encode(values, draws(values))
    assert (codec.encode(np.asfortranarray(values), draws(values)) == encoded).all()
    assert (codec.encode(values[:1], draws(values[:1])) == encoded[:1]).all()


@pytest.mark.parametrize("codec", ALL, ids=repr)
def test_zeros_stay_zeros(codec):
    assert not through(codec, np.zeros((2, 13))).any()


@pytest.mark.parametrize("codec", [Float16(), TopK(count=1), Sign(), Quantize()], ids=repr)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_divergence_reaches_the_receiver(codec, bad):
    decoded = through(codec, np.array([[5.0, bad, 1.0], [1.0, 2.0, 3.0]]))
    assert np.isfinite(decoded).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("codec", "width", "size"),
    [
        (Float32(), 123, 492),
        (Float16(), 123, 246),
        (TopK(), 123, 12 * (8 + 1)),
        (TopK(count=5), 256, 5 * (8 + 1)),
        (TopK(count=5), 257, 5 * (8 + 2)),
        (RandomK(count=5), 65_537, 5 * (8 + 4)),
        (TopK(ratio=1e-9), 123, 8 + 1),
        (TopK(count=500), 4, 4 * (8 + 1)),
        (Quantize(bits=3), 123, 8 + 47),
        (Sign(), 123, 8 + 16),
    ],
)
def test_sizes_match_hand_counts(codec, width, size):
    assert codec.size(width, np.float64) == size
    values = np.random.default_rng(2).normal(size=(1, width))
    assert codec.encode(values, draws(values)).size == size


@pytest.mark.parametrize(
    ("codec", "expected"),
    [
        (Float32(), struct.pack("<4f", 1, -3, 0, 3)),
        (Float16(), struct.pack("<4e", 1, -3, 0, 3)),
        (TopK(count=2), struct.pack("<2d2B", -3, 3, 1, 3)),
        (Sign(), struct.pack("<dB", 1.75, 0b0010)),
        (Quantize(bits=3), struct.pack("<dH", 3, 0b110_011_000_100)),
    ],
)
def test_byte_layout(codec, expected):
    values = np.array([[1.0, -3.0, 0.0, 3.0]])
    assert codec.encode(values, draws(values)).tobytes() == expected


def test_float16_overflows_to_infinity():
    assert through(Float16(), np.array([[-1e6, 65504.0]])).tolist() == [[-np.inf, 65504.0]]


@quick
@given(arrays(np.int8, (4, 17), elements=st.integers(-3, 3)), st.integers(1, 17))
def test_top_k_is_a_stable_sort(integers, count):
    values = integers.astype(float)
    for row, decoded in zip(values, through(TopK(count=count), values), strict=True):
        best = sorted(range(17), key=lambda index: -abs(row[index]))[:count]
        assert decoded.tolist() == [row[index] * (index in best) for index in range(17)]


@quick
@given(blocks(min_value=-1e6, max_value=1e6))
def test_deterministic_codecs_contract(values):
    width, energy = values.shape[1], (values**2).sum(axis=1)
    slack = 1e-12 * energy + 1e-300
    top, sign = (((through(c, values) - values) ** 2).sum(axis=1) for c in (TopK(count=1), Sign()))
    assert (top <= (1 - 1 / width) * energy + slack).all()
    assert (abs(sign - energy + np.abs(values).sum(axis=1) ** 2 / width) <= slack).all()


@pytest.mark.parametrize("bits", range(2, 33))
def test_quantize_rounds_to_a_neighbouring_level(bits):
    values = np.random.default_rng(bits).normal(size=(3, 37)) * 1e-200
    step = np.abs(values).max(axis=1, keepdims=True) / (2 ** (bits - 1) - 1)
    decoded = through(Quantize(bits=bits, unbiased=True), values)
    assert (np.abs(decoded - values) <= step * 1.0001).all()
    np.testing.assert_allclose(decoded / step, np.round(decoded / step), atol=1e-5, rtol=0)


SPIKY = np.tile(np.append(np.linspace(-1, 1, 19), 6.0), (20_000, 1))


@pytest.mark.parametrize(
    "codec", [RandomK(unbiased=True), *(Quantize(bits=b, unbiased=True) for b in (1, 2, 5))]
)
def test_unbiased_codecs_have_the_right_mean(codec):
    errors = through(codec, SPIKY) - SPIKY
    assert (np.abs(errors.mean(axis=0)) <= 4 * errors.std(axis=0) / len(SPIKY) ** 0.5).all()


def relative_error(codec):
    return ((through(codec, SPIKY) - SPIKY) ** 2).sum() / (SPIKY**2).sum()


def test_random_k_contracts_by_the_share_kept():
    assert relative_error(RandomK(ratio=0.25)) == pytest.approx(0.75, abs=0.01)
    assert (np.count_nonzero(through(RandomK(count=7), SPIKY + 9), axis=1) == 7).all()


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_quantize_contracts_even_where_its_unbiased_form_expands(bits):
    variance = relative_error(Quantize(bits=bits, unbiased=True))
    assert relative_error(Quantize(bits=bits)) == pytest.approx(variance / (1 + variance), rel=0.02)


@pytest.mark.parametrize(
    ("codec", "table", "message"),
    [
        (TopK, {"ratio": 0.5, "count": 2}, "ratio or count"),
        (TopK, {"ratio": 10}, "codec.ratio"),
        (RandomK, {"count": 0}, "codec.count"),
        (Quantize, {"bits": 0}, "codec.bits"),
        (Quantize, {"bit": 2}, "did you mean 'bits'"),
    ],
)
def test_bad_parameters_are_refused(codec, table, message):
    with pytest.raises(InputError, match=message):
        codec.parse(table, "codec")


def test_bfloat16_rounds_to_the_nearest_even_of_eight_bits():
    values = np.array([[1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -1e38, np.inf, np.nan]])
    found = BFloat16().decode(BFloat16().encode(values, None), 6, np.float64)[0]
    assert found[:3].tolist() == [1, 1 + 2**-6, 1 + 2**-7]
    assert found[3] == pytest.approx(-1e38, rel=2**-8) and np.isinf(found[4]) and np.isnan(found[5])


def test_per_tensor_keeps_the_largest_of_each_tensor():
    values = np.array([[9.0, 8, 7, 6, 0.1, -0.2]])
    codec = TopK(ratio=0.5, per_tensor=True).for_tensors([(2, 2), (2,)])
    encoded = codec.encode(values, None)
    assert encoded.shape == (1, 3 * 9)
    assert codec.decode(encoded, 6, np.float64).tolist() == [[9, 8, 0, 0, 0, -0.2]]


def test_powersgd_sends_a_matrix_of_its_rank_exactly_and_vectors_whole():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=(20, 2)) @ rng.normal(size=(2, 30)), [1, 2, 3])[None]
    codec = PowerSGD(rank=2).for_tensors([(20, 5, 6), (3,)])
    encoded = codec.encode(values, draws(values))
    assert encoded.shape == (1, 8 * (2 * 50 + 3))
    np.testing.assert_allclose(codec.decode(encoded, 603, np.float64), values, atol=1e-10)


def test_a_piece_of_a_model_has_the_tensors_that_lie_in_it():
    assert tensors_within([(2, 3), (4,), (5, 1)], 6, 9) == [(4,), (5, 1)]
    assert tensors_within([(2, 3), (4,), (5, 1)], 1, 8) == []


def test_powersgd_is_planned_as_a_deeper_and_wider_model_would_send():
    def transformer(layers, width):
        shapes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
        shapes = (shapes + [(width,)] * 4) * layers
        return PowerSGD(rank=4).for_tensors(shapes), sum(map(math.prod, shapes))

    (small, few), (large, many) = transformer(2, 128), transformer(32, 2048)
    assert small.planned_size(few, many, "f4") == pytest.approx(large.size(many, "f4"), rel=0.01)
