"""The operations of a gradient."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode


class Watching(TorchDispatchMode):
    """Shows `see` each operation with its arguments, keywords and result."""

    def __init__(self, see: Callable[[Any, Any, Any, Any], None]) -> None:
        super().__init__()
        self._see = see

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operation imports torch's compiler, in over a second.

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = operation(*arguments, **keywords or {})
        self._see(operation.overloadpacket, arguments, keywords or {}, result)
        return result


def operations_of(work: Callable[[], Any]) -> int:
    """With plain kernels, since the formulas do not see into the fused ones."""
    own = {torch.ops.aten.convolution_backward: _convolution_backward}
    formulas = FlopCounterMode(display=False, custom_mapping=own).flop_registry
    counts = []

    def count(operation: Any, arguments: Any, keywords: Any, result: Any) -> None:
        if operation in formulas:
            counts.append(formulas[operation](*arguments, **keywords, out_val=result))

    enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
    try:
        with sdpa_kernel(SDPBackend.MATH), Watching(count):
            work()
    finally:
        torch.backends.mkldnn.enabled = enabled
    return sum(counts)


def _convolution_backward(outputs: Any, inputs: Any, weights: Any, *others: Any, **_: Any) -> int:
    """Each gradient costs what the convolution does. torch's own formula overlooks groups."""
    *_settings, is_transposed, _padding, _groups, wanted = others
    forward = 2 * math.prod(inputs if is_transposed else outputs) * math.prod(weights[1:])
    return forward * sum(wanted[:2])
