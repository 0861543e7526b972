"""Takes a plan's runs to their end, in turn or side by side, and stores their progress."""

import functools
import time
from collections import Counter, deque
from concurrent.futures import FIRST_COMPLETED, Future, wait

from gossipnet.errors import RunError
from gossipnet.runtime.actors.protocol import Software
from gossipnet.runtime.spec import Engine
from gossipnet.store.records import Progress
from gossipnet.store.writer import Writer
from gossipnet.study.engines import Resources
from gossipnet.study.interrupts import deferred_interrupt
from gossipnet.study.plan import PlannedRun
from gossipnet.study.pool import ISOLATED, make_request, read_answer
from gossipnet.study.run import Run
from gossipnet.study.watching import Watchers

FLUSH_SECONDS = 0.4
_POOL_PAYS_AFTER = 4.0


class Driver:
    def __init__(self, resources: Resources, writer: Writer, watchers: Watchers) -> None:
        self._resources, self._writer, self._watchers = resources, writer, watchers
        self._stopped = False
        """Whether the callback has stopped the run that was stored last."""
        self._todo = deque(run for run in resources.plan.runs if not writer.runs[run.id].finished)
        self._shares = {run.id: 0.0 for run in self._todo}
        self._done = 0.0
        self._failures: list[str] = []
        self._deaths: Counter[str] = Counter()
        self._software, self._suspects = Software(), set[str]()

    def drive(self, engine: Engine | None) -> None:
        """Raises RunError if a run failed: at once, or in a sweep when the others have ended."""
        if engine is not None:
            try:
                self._in_turn(engine)
            finally:
                engine.close()
        if self._todo:
            self._side_by_side()
        if self._failures:
            count, runs = len(self._failures), len(self._resources.plan.runs)
            raise RunError(f"{count} of {runs} runs failed. The first: {self._failures[0]}")

    def _store(self, run: PlannedRun, progress: Progress) -> bool:
        """Whether the run goes on."""
        self._writer.add(run.id, progress)
        going = progress.status == "running"
        share = max(progress.share, self._shares[run.id]) if going else 1.0
        self._done += (share - self._shares[run.id]) / len(self._shares)
        self._shares[run.id] = share
        self._stopped = self._watchers.tell(run, progress, self._done) and going
        if progress.status == "failed":
            trial = f", trial {run.trial}" if run.point.table.trials > 1 else ""
            where = "".join(f", {key} = {value}" for key, value in run.point.values.items())
            self._failures.append(f"{run.variant.label}{where}{trial}: {progress.reason}")
            if not self._resources.plan.is_sweep:
                raise RunError(self._failures[0])
        return going and not self._stopped

    def _in_turn(self, engine: Engine) -> None:
        """Returns early when what is left would repay starting a pool."""
        began, may_spread = time.perf_counter(), self._resources.pool_size() > 1

        def should_spread() -> bool:
            elapsed = time.perf_counter() - began
            long = elapsed > 1 and elapsed * (1 - self._done) > _POOL_PAYS_AFTER * self._done
            return may_spread and len(self._todo) > 1 and long

        while self._todo and not should_spread():
            planned, going = self._todo[0], True
            world, saved = planned.point.world, self._writer.checkpoint_of(planned.id)
            settings = planned.settings(
                self._resources.options.realtime, self._resources.options.restarts
            )
            parts = world.setting, world.objective.problem, planned.job, settings
            spill = functools.partial(self._writer.spill, planned.id)
            run = Run(*parts, engine, saved, self._resources.threads, spill)
            # A trained module is a result in itself, so it is worth waiting for.
            with deferred_interrupt(world.setting.problem["kind"] == "neural") as interrupted:
                while going and not interrupted.is_set():
                    pausing = should_spread()
                    is_awaited = pausing or self._watchers.has_callback
                    progress = run.advance(0 if is_awaited else FLUSH_SECONDS, pausing)
                    going = self._store(planned, progress)
                    if pausing:
                        break
                if self._stopped or (going and interrupted.is_set()):
                    self._writer.add(planned.id, run.checkpoint())
            if going:
                return
            self._todo.popleft()

    def _side_by_side(self) -> None:
        pool = self._resources.pool()
        flying: dict[Future[bytes], PlannedRun] = {}
        try:
            while self._todo or flying:
                while self._todo and len(flying) < pool.appetite:
                    run = self._todo.popleft()
                    flying[pool.submit(run.point.world.setting, self._request(run))] = run
                for future in wait(flying, return_when=FIRST_COMPLETED).done:
                    run, death = flying.pop(future), future.exception()
                    progress = self._after(run, death) if death else read_answer(future.result())
                    if self._store(run, progress):
                        self._todo.appendleft(run)
        finally:
            pool.close()

    def _request(self, run: PlannedRun) -> bytes:
        runtime: str = self._resources.options.runtime
        if runtime == "actors" and run.id in self._suspects:
            runtime = ISOLATED
        self._suspects.discard(run.id)
        restarts = self._resources.options.restarts - self._deaths[run.id]
        settings = run.settings(self._resources.options.realtime, restarts)
        software = self._software.of(run.point.world.setting, run.job)
        return make_request(
            runtime, run.job, settings, self._writer.checkpoint_of(run.id), software
        )

    def _after(self, run: PlannedRun, death: BaseException) -> Progress:
        """What becomes of a run whose process has died."""
        self._deaths[run.id] += 1
        self._suspects.add(run.id)
        round, cause = self._writer.runs[run.id].round, str(death).strip().rpartition("\n")[2]
        loss = f"lost its process after round {max(round, 0)}: {cause}"
        if self._deaths[run.id] > self._resources.options.restarts:
            return Progress(round=round, status="failed", reason=loss)
        return Progress(round=round, notes=[f"{loss}; went on from there"])
