"""A torch module on the agents' rows, built from its spec."""

import contextlib
import mmap
import platform
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from gossipnet import plugins
from gossipnet.agent import Array, Shapes
from gossipnet.errors import InputError
from gossipnet.problems.base import Plain
from gossipnet.problems.neural import models, settings, sources
from gossipnet.problems.neural.batches import Batches
from gossipnet.problems.neural.criteria import Criterion
from gossipnet.problems.neural.probe import Trial
from gossipnet.problems.neural.replica import Replica, kept_tensors
from gossipnet.problems.neural.table import TorchLoss
from gossipnet.problems.neural.traced import Traced
from gossipnet.problems.on_rows import OnRows
from gossipnet.problems.shards import Shards

LARGE_MODEL_BYTES = 2**20
LARGE_MODELS_BYTES = 2**25
"""From both of these on, for one agent and for all, a run is lean."""
_MOST_TRACED_OPERATIONS = 3e7
_OPERATIONS_AT_ONCE = 4e9
_TRACING = threading.Lock()


class FittedModule(OnRows):
    def __init__(self, spec: Plain, loss: TorchLoss) -> None:
        super().__init__(spec)
        settings.require_device(loss.device)
        self.loss, self.fit = loss, spec["fit"]
        self.rows, self.test, self._few = self._rows, self._test, Shards(*spec["few"])
        self.penalties = self._l2, self._nonconvex
        self.is_noisy = bool(self._noise.any())
        items = self._items(spec["settings"]["datasets"])
        self.has_items = items is not None
        given = "model" if self.fit["computes_loss"] else loss.criterion
        self.criterion = Criterion(given, loss.regression, loss.device)
        self.batches = Batches(self.fit["form"], items, loss.device)
        self._on_cpu = Criterion(given, loss.regression), Batches(self.fit["form"], items)
        self.rows_at_once = int(np.clip(_OPERATIONS_AT_ONCE / self.fit["operations"], 8, 512))
        self._traced: dict[int, Traced | None] = {}

        self._template = self._module()
        first = Replica(self._template)
        self._shapes, self.names = first.shapes, first.names
        self.x0 = np.empty(sum(p.numel() for p in first.parameters), np.float32)
        first.join([p.detach() for p in first.parameters], self.x0)
        first.unload()
        self.statistics0 = first.statistics(self.fit["statistics"])
        self._kept = kept_tensors(self._template)
        together = len(self._weights) * self.x0.nbytes
        self.is_large = self.x0.nbytes >= LARGE_MODEL_BYTES and together >= LARGE_MODELS_BYTES
        self._mapped = _in_a_file(self.x0) if self.is_large else None
        if self._mapped:
            self.x0 = np.frombuffer(self._mapped, np.float32)

    def _items(self, references: list[Any]) -> Any:
        if not references:
            return None
        items = sources.items_of(references, self.loss.collate)
        if sources.checksum_of(items) != self.fit["checksum"]:
            raise InputError(
                f"data: the Dataset has other items in a process on {platform.node()} than where "
                "the run began. Make it, and any random split of it, in the function that is named"
            )
        return items

    def _module(self) -> Any:
        with settings.one_thread():
            module = models.make_module(self.loss, self.fit["sizes"])
            tensors = [*module.parameters(), *module.buffers()]
            if any(map(torch.nn.parameter.is_lazy, tensors)):
                Trial(self.loss, module, *self._on_cpu).wake(self._few)
        return module

    def replica(self) -> Replica:
        """It shares the parameters that never change."""
        module = self._module()
        for name, own in module.named_parameters():
            if not own.requires_grad and name not in self.fit["statistics"]:
                own.data = self._kept[name].data
        replica = Replica(module, self.loss.batch_norm, self.loss.device)
        replica.unload()
        return replica

    def is_initial(self, name: str, buffer: Any) -> bool:
        return name in self._kept and torch.equal(buffer.cpu(), self._kept[name])

    @property
    def shapes(self) -> Shapes:
        return self._shapes

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        if self._mapped:
            self._mapped.madvise(mmap.MADV_DONTNEED)
        with settings.one_thread():
            yield

    def drawing(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        """Around a call of the module. If that draws, threads take turns."""
        if self.fit["draws"]:
            return settings.seeded(seed, self.loss.device)
        return contextlib.nullcontext()

    def traced(self, size: int) -> Traced | None:
        if size not in self._traced:
            with _TRACING:
                if size not in self._traced:
                    self._traced[size] = self._trace(size)
        return self._traced[size]

    def _trace(self, size: int) -> Traced | None:
        is_small = size * self.fit["operations"] <= _MOST_TRACED_OPERATIONS
        is_small &= self.x0.nbytes < LARGE_MODEL_BYTES
        is_plain = self.fit["is_pure"] and not self.has_items and self.loss.device == "cpu"
        if not (self.loss.traced and is_small and is_plain):
            return None
        picks = [(first + np.arange(size)) % len(self._few.labels) for first in (0, 3)]
        batches = [self.batches.arrays(self._few, own, None) for own in picks]
        try:
            with settings.one_thread():
                return Traced(self.replica(), self.criterion, self.x0, batches)
        except Exception:  # Whatever the reason, the module itself can still be run.
            return None

    def record(self, options: Plain) -> Plain:
        """What re-pricing and `Results.module` need. `options` are the spec's."""
        kept = ("model", "arguments", "hidden", "init_seed")
        recipe = {key: value for key, value in options.items() if key in kept}
        return {
            "recipe": recipe,
            "code": plugins.described(recipe),
            "sizes": self.fit["sizes"],
            "names": self.names,
            "shapes": [list(shape) for shape in self.shapes],
            "buffers": {name: list(self._kept[name].shape) for name in self.fit["statistics"]},
            "statistics": self.statistics0.size,
            "operations": self.fit["operations"],
            "characters": self.fit["characters"],
        }


def _in_a_file(x0: Array) -> mmap.mmap | None:
    """Few methods read x0 after their start, so a large one need not stay in memory."""
    with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
        file.write(x0.data)
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None
