"""A small module's gradient, recorded once as a graph that runs without Python.

Most of a small model's step is Python's and autograd's bookkeeping, under the interpreter's lock.
The graph has neither, so threads can step several agents at once.
"""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from gossipnet.agent import Array
from gossipnet.problems.neural.batches import Batch
from gossipnet.problems.neural.criteria import Criterion
from gossipnet.problems.neural.replica import Replica

_UNREPEATABLE = {"dynamic_output_shape", "data_dependent_output", "nondeterministic_seeded"}


class Traced:
    def __init__(
        self, replica: Replica, criterion: Criterion, x0: Array, batches: list[tuple[Array, Array]]
    ) -> None:
        """Records on the first batch. Raises unless it agrees with the module on the second."""
        self.size = len(batches[0][0])
        views = replica.views

        def gradients(tensors: list[Any], inputs: Any, labels: Any) -> Any:
            leaves = [tensor.detach().requires_grad_() for tensor in tensors]
            named = dict(zip(replica.names, leaves, strict=True))

            def call(*given: Any, **keywords: Any) -> Any:
                return torch.func.functional_call(replica.module, named, given, keywords)

            call.forward = replica.module.forward  # type: ignore[attr-defined]

            with torch.enable_grad():
                value, _ = criterion(call, Batch((inputs,), {}, labels))
                return torch.autograd.grad(value, leaves)

        replica.set_mode("sample")
        x, example = torch.tensor(x0), tuple(map(torch.tensor, batches[0]))
        graph = make_fx(gradients)(views(x), *example)
        _simplify(graph)

        # Clones are aligned alike in every runtime.
        def gradient(x: Any, inputs: Any, labels: Any, out: Any, rate: Any) -> Any:
            found = graph(views(x.clone()), inputs.clone(), labels.clone())
            for part, tensor in zip(views(out), found, strict=True):
                part.copy_(tensor)
            return out

        def step(x: Any, inputs: Any, labels: Any, out: Any, rate: Any) -> Any:
            parts = views(x.clone())
            found = graph(parts, inputs.clone(), labels.clone())
            for part, tensor, moved in zip(parts, found, views(out), strict=True):
                torch.addcmul(part, tensor, rate, out=moved)
            return out

        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            self._gradients, self._steps = (
                _for_each_row(
                    torch.jit.trace(one, (x, *example, x.clone(), x[0]), check_trace=False)
                )
                for one in (gradient, step)
            )

        elsewhere = x0 + 0.05 * np.random.default_rng(0).standard_normal(x0.size, np.float32)
        inputs, labels = map(torch.tensor, batches[1])
        replica.load(elsewhere)
        with torch.enable_grad():
            eager = replica.gradients(criterion(replica.module, Batch((inputs,), {}, labels))[0])
        expected, found = np.empty((2, 1, x0.size), np.float32)
        replica.join(eager, expected[0])
        self.gradients(elsewhere[None], np.zeros(1, int), batches[1], found)
        if not np.linalg.norm(found - expected) <= 1e-4 * np.linalg.norm(expected):
            raise ValueError("the graph gives another gradient than the module")

    def gradients(self, x: Array, rows: Array, drawn: tuple[Array, Array], out: Array) -> None:
        """For these `rows` of x and `out`. `drawn` has their inputs and labels, in order."""
        self._call(self._gradients, x, rows, drawn, out, 0.0)

    def steps(
        self, x: Array, rows: Array, drawn: tuple[Array, Array], step_size: float, out: Array
    ) -> None:
        self._call(self._steps, x, rows, drawn, out, -step_size)

    def _call(
        self, graph: Any, x: Array, rows: Array, drawn: tuple[Array, Array], out: Array, rate: float
    ) -> None:
        inputs, labels = (part.reshape(len(rows), self.size, *part.shape[1:]) for part in drawn)
        arrays = x, inputs, labels, out, np.array(rate, np.float32)
        # An optimized graph could change its bits after its first few calls.
        with torch.jit.optimized_execution(False), torch.inference_mode():
            graph(rows.tolist(), *map(torch.from_numpy, arrays))


def _simplify(graph: Any) -> None:
    """Drop what only autograd needed. Raises if the operations would not suit other data."""
    aten = torch.ops.aten
    for node in list(graph.graph.nodes):
        if _UNREPEATABLE & {tag.name for tag in getattr(node.target, "tags", ())}:
            raise ValueError(f"{node.target} depends on the data")
        if node.target is aten.detach.default:
            node.replace_all_uses_with(node.args[0])
        elif node.target is aten.t.default and node.args[0].target is aten.t.default:
            node.replace_all_uses_with(node.args[0].args[0])
    graph.recompile()


def _for_each_row(one: Any) -> Any:
    """Threads that pass the interpreter's lock back and forth after each agent lose a third."""

    def each(
        rows: list[int], x: Tensor, inputs: Tensor, labels: Tensor, out: Tensor, rate: Tensor
    ) -> None:
        for place, row in enumerate(rows):
            one(x[row], inputs[place], labels[place], out[row], rate)

    return torch.jit.script(each)
