"""Where a study runs: its options, and the engine and pool that they ask for."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from gossipnet import plugins
from gossipnet.algorithms import METHODS
from gossipnet.errors import InputError
from gossipnet.limits import (
    cores,
    fitting_in_memory,
    require_agent_memory,
    require_temporary_folder,
)
from gossipnet.runtime.spec import Engine
from gossipnet.runtime.vector import VectorEngine
from gossipnet.study import pairing
from gossipnet.study.plan import Plan, blaming, run_memory
from gossipnet.study.pool import LocalPool, Pool
from gossipnet.study.world import World
from gossipnet.tables import Table

_PROCESS_BYTES = 200 * 2**20


class Options(Table):
    """Choices that never change a run's numbers."""

    runtime: Literal["actors", "vector"] = "actors"
    workers: PositiveInt | None = None
    jobs: PositiveInt | None = None
    realtime: bool = False
    restarts: NonNegativeInt = 3
    timeout: PositiveFloat = 10.0
    join_timeout: PositiveFloat = 120.0
    listen: str | None = None
    secret: str | None = None
    ray: str | None = None


@dataclass
class Resources:
    plan: Plan
    options: Options

    def check(self) -> None:
        """Refuse what cannot run here, before anything is written."""
        options = self.options
        if options.runtime == "vector" and (options.realtime or options.listen):
            raise InputError("real-time pacing and remote workers need the actors runtime")
        require_temporary_folder()
        self._references = self.plan.references()
        handed = plugins.HANDED
        self._own = {token: handed[token] for token in self._references if token in handed}
        if self._own and (options.listen or options.ray):
            raise InputError(plugins.only_local(next(iter(self._own))))
        for point in self.plan.points:
            if not (options.listen or options.ray):  # Other machines check for themselves.
                with blaming(self.plan.scenario.origin):
                    self._check_room(point.world)
            for variant in point.variants:
                claimed = variant.job.method not in METHODS and variant.algorithm.is_rowwise()
                if claimed and options.runtime == "vector":
                    with blaming(f"{self.plan.scenario.origin}algorithm {variant.label}: "):
                        pairing.check_rowwise(point.world.setting, variant.job)
        if options.ray is not None:
            from gossipnet.runtime.actors.on_ray import connect

            connect(options.ray)

    def _check_room(self, world: World) -> None:
        data_bytes = world.objective.data.get("bytes", 0)
        require_agent_memory(world.setting.n, world.objective.problem, data_bytes)
        if self.options.runtime == "actors":
            from gossipnet.runtime.actors.local import check_limits

            check_limits(world.setting, self.options.workers or 1)

    def _handed(self) -> bytes:
        from gossipnet.study.handover import pickled

        try:
            return pickled(self._own)
        except Exception as error:
            names = ", ".join(map(plugins.name_of, self._own.values()))
            raise InputError(f"{names} cannot be handed to other processes: {error}") from None

    @property
    def threads(self) -> int:
        if self.options.runtime == "vector" and self.options.workers:
            return self.options.workers
        return cores()

    def engine(self) -> Engine:
        options = self.options
        if options.runtime == "vector":
            return VectorEngine(self.threads)
        from gossipnet.runtime.actors.coordinator import Coordinator

        placement: Any
        if options.ray is not None:
            from gossipnet.runtime.actors.on_ray import RayPlacement

            placement = RayPlacement(options.workers, options.timeout)
        elif options.listen is not None:
            from gossipnet.runtime.actors.remote import RemotePlacement

            assert options.secret is not None
            placement = RemotePlacement(options.workers or 1, options.listen, options.secret)
        else:
            from gossipnet.runtime.actors.local import LocalPlacement

            # Users' code gets a process of its own, which can crash or be killed safely.
            in_thread = options.workers is None and not self._references
            rounds = self.plan.rough_rounds() // self.pool_size()
            placement = LocalPlacement(options.workers, in_thread, self._handed(), rounds)
        return Coordinator(placement, options.timeout, options.join_timeout)

    def pool_size(self) -> int:
        """How many runs may go side by side."""
        options = self.options
        points = self.plan.points
        timed = options.realtime or any(p.world.setting.network.measured_compute for p in points)
        if timed or options.listen or (options.runtime == "actors" and options.workers):
            return 1
        if options.ray:
            return min(options.jobs or len(self.plan.runs), len(self.plan.runs))
        if not options.jobs and any(point.world.objective.problem.is_large for point in points):
            return 1  # A pool would pass whole checkpoints back and forth.
        fitting = fitting_in_memory(_PROCESS_BYTES + 3 * max(map(run_memory, points)))
        wanted = options.jobs or max(1, min(self.threads, fitting))
        return min(wanted, len(self.plan.runs))

    @property
    def pool_at_once(self) -> bool:
        """Otherwise the pool starts only when the study turns out long enough to repay it."""
        options = self.options
        if options.ray and options.runtime == "vector":  # It has no workers to place.
            return True
        return self.pool_size() > 1 and bool(options.ray or options.jobs)

    def pool(self) -> Pool:
        if self.options.ray is None:
            return LocalPool(self.pool_size(), self._handed(), self.options.timeout)
        from gossipnet.study.ray_pool import RayPool

        return RayPool(self.pool_size())
