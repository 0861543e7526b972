"""A small module's gradient, recorded once as a graph that runs without Python.

Most of a small model's step is Python's and autograd's bookkeeping, under the interpreter's lock.
The graph has neither, so threads can step several agents at once.
"""

import functools
import warnings
from typing import Any

import numpy as np
import torch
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

            def call(*given: Any) -> Any:
                return torch.func.functional_call(replica.module, named, given)

            with torch.enable_grad():
                value, _ = criterion(call, Batch((inputs,), {}, labels))
                return torch.autograd.grad(value, leaves)

        replica.set_mode("sample")
        x, example = torch.tensor(x0), tuple(map(torch.tensor, batches[0]))
        graph = make_fx(gradients)(views(x), *example)
        for node in graph.graph.nodes:
            if _UNREPEATABLE & {tag.name for tag in getattr(node.target, "tags", ())}:
                raise ValueError(f"{node.target} depends on the data")

        # Clones are aligned alike in every runtime.
        def gradient(x: Any, inputs: Any, labels: Any, out: Any) -> Any:
            found = graph(views(x.clone()), inputs.clone(), labels.clone())
            for part, tensor in zip(views(out), found, strict=True):
                part.copy_(tensor)
            return out

        def step(x: Any, inputs: Any, labels: Any, out: Any, rate: Any) -> Any:
            x = x.clone()
            found = graph(views(x), inputs.clone(), labels.clone())
            for part, tensor in zip(views(x), found, strict=True):
                part.addcmul_(tensor, rate)
            return out.copy_(x)

        record = functools.partial(torch.jit.trace, check_trace=False)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            self._gradient = record(gradient, (x, *example, x.clone()))
            self._step = record(step, (x, *example, x.clone(), torch.tensor(1.0)))

        elsewhere = x0 + 0.05 * np.random.default_rng(0).standard_normal(x0.size, np.float32)
        eager = gradients(views(torch.tensor(elsewhere)), *map(torch.tensor, batches[1]))
        expected, found = np.empty((2, 1, x0.size), np.float32)
        replica.join(eager, expected[0])
        self.gradients(elsewhere[None], np.zeros(1, int), batches[1], found)
        if not np.linalg.norm(found - expected) <= 1e-4 * np.linalg.norm(expected):
            raise ValueError("the graph gives another gradient than the module")

    def gradients(self, x: Array, rows: Array, drawn: tuple[Array, Array], out: Array) -> None:
        """For these `rows` of x and `out`. `drawn` has their inputs and labels, in order."""
        self._each(self._gradient, x, rows, drawn, out)

    def steps(
        self, x: Array, rows: Array, drawn: tuple[Array, Array], step_size: float, out: Array
    ) -> None:
        self._each(self._step, x, rows, drawn, out, torch.tensor(-step_size, dtype=torch.float32))

    def _each(
        self, graph: Any, x: Array, rows: Array, drawn: tuple[Array, Array], out: Array, *more: Any
    ) -> None:
        tensor = torch.from_numpy
        inputs, labels = drawn
        # An optimized graph could change its bits after its first few calls.
        with torch.jit.optimized_execution(False):
            for place, row in enumerate(rows.tolist()):
                own = slice(place * self.size, (place + 1) * self.size)
                graph(
                    tensor(x[row]),
                    tensor(inputs[own]),
                    tensor(labels[own]),
                    tensor(out[row]),
                    *more,
                )
