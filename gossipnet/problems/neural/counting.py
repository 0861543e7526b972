"""The operations of a gradient."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def operations_of(work: Callable[[], Any]) -> int:
    """With plain kernels, since the counter does not see into the fused ones."""
    formulas = {torch.ops.aten.convolution_backward: _convolution_backward}
    enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        with (
            sdpa_kernel(SDPBackend.MATH),
            FlopCounterMode(display=False, custom_mapping=formulas) as counter,
        ):
            work()
    finally:
        torch.backends.mkldnn.enabled = enabled
    return counter.get_total_flops()


def _convolution_backward(outputs: Any, inputs: Any, weights: Any, *others: Any, **_: Any) -> int:
    """Each gradient costs what the convolution does. torch's own formula overlooks groups."""
    *_settings, is_transposed, _padding, _groups, wanted = others
    forward = 2 * math.prod(inputs if is_transposed else outputs) * math.prod(weights[1:])
    return forward * sum(wanted[:2])
