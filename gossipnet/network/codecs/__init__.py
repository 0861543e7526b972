"""Codecs: a row of numbers to the bytes that travel, and back.

Numbers are little-endian. Values and scales keep the model's precision, so that a codec's error
shrinks with the vector that it encodes.
"""

from gossipnet.agent import Condition
from gossipnet.network.codecs.base import Codec, Uniform, tensors_within
from gossipnet.network.codecs.low_rank import PowerSGD
from gossipnet.network.codecs.narrow import BFloat16, Float16, Float32, Narrow
from gossipnet.network.codecs.scaled import Quantize, Sign
from gossipnet.network.codecs.sparse import RandomK, TopK

__all__ = ["CODECS", "Codec", "Narrow", "PowerSGD", "Uniform", "for_downloads", "tensors_within"]

CODECS: dict[str, type[Codec]] = {
    "float32": Float32,
    "float16": Float16,
    "bfloat16": BFloat16,
    "top-k": TopK,
    "random-k": RandomK,
    "quantize": Quantize,
    "sign": Sign,
    "powersgd": PowerSGD,
}


def for_downloads(codec: Codec | None) -> Codec | None:
    """A server sends whole models, of which a compressing codec would leave too little."""
    return None if codec is None or codec.condition is Condition.COMPRESSION else codec
