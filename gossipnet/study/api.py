"""`gossipnet.run`."""

import contextlib
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from gossipnet import __version__
from gossipnet.errors import RunError
from gossipnet.results import Results
from gossipnet.store.folder import Folder, Scratch, defaults_in
from gossipnet.store.records import Header
from gossipnet.store.writer import Writer
from gossipnet.study.driver import Driver
from gossipnet.study.engines import Options, Resources
from gossipnet.study.plan import Plan, blaming, make_plan
from gossipnet.study.scenario import Scenario
from gossipnet.study.watching import Callback, Watchers, progress_display


def run(
    scenario: Scenario | Mapping[str, Any] | str | Path,
    runtime: str = "actors",
    *,
    out: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    resume: bool = False,
    report: bool | None = None,
    progress: bool = False,
    callback: Callback | None = None,
    **options: Any,
) -> Results:
    """Run a scenario, given as a TOML file, a dict of its tables or a `Scenario`.

    The results go to the folder `out`, with figures and a report unless `report` is False. Without
    `out` they last as long as the returned object. `set` changes keys as `--set` does, and
    `options` are those of the command: workers, jobs, realtime, restarts, timeout and ray.
    `callback` gets each evaluated row as a dict, and interrupts that run by returning True.

    Raises InputError for bad input and RunError for a failed run. The latter's `results` hold
    what was finished, as do those of a KeyboardInterrupt.
    """
    chosen = Options.parse({"runtime": runtime} | options)
    loaded = Scenario.of(scenario)
    with blaming(loaded.origin):
        changed = loaded.with_settings(set or {})
    results = carry_out(plan_for(changed, out, resume), chosen, out, resume, progress, callback)
    if report or (report is None and out is not None):
        results.report()
    return results


def plan_for(scenario: Scenario, out: str | Path | None, resume: bool) -> Plan:
    """A folder that is resumed keeps the defaults that it was begun with."""
    defaults = defaults_in(Path(out).expanduser()) if resume and out is not None else {}
    plan = make_plan(scenario.with_defaults(defaults))
    plan.defaults = defaults
    return plan


def carry_out(
    plan: Plan,
    options: Options,
    out: str | Path | None,
    resume: bool = False,
    progress: bool = False,
    callback: Callback | None = None,
) -> Results:
    resources = Resources(plan, options)
    scratch = Scratch() if out is None else None
    folder = scratch.path if scratch else Path(str(out)).expanduser()
    # One BLAS thread, as in workers: a user's numpy code then gives the same bits everywhere.
    with threadpool_limits(1, "blas") if plan.references() else contextlib.nullcontext():
        resources.check()
        engine = None if resources.pool_at_once else resources.engine()
        try:
            chosen = [point.chosen_keys() for point in plan.points]
            header = _header(plan, options)
            writer = Writer(folder, header, chosen, resume, durable=scratch is None)
        except BaseException:
            if engine is not None:
                engine.close()
            raise
        try:
            working = plan.points[0].world.objective.problem.working()
            with writer, working, progress_display(progress) as show:
                for planned, record in zip(plan.runs, header.runs, strict=True):
                    planned.id = record.run  # A run that is resumed keeps its own.
                for point in dict.fromkeys(planned.point for planned in plan.runs):
                    writer.add_surroundings(point.number, point.draw, point.world.surroundings())
                Driver(resources, writer, Watchers(plan, show, callback)).drive(engine)
        except (RunError, KeyboardInterrupt) as error:
            error.results = Results(Folder(folder, scratch))  # type: ignore[union-attr]
            raise
    return Results(Folder(folder, scratch))


def _header(plan: Plan, options: Options) -> Header:
    import scipy
    import zmq

    libraries = {module.__name__: module.__version__ for module in (np, numba, scipy, zmq)}
    return Header(
        name=plan.scenario.name,
        libraries={"gossipnet": __version__, "python": platform.python_version()} | libraries,
        options=options.model_dump(include={"runtime", "workers", "jobs", "realtime"}),
        defaults=plan.defaults,
        points=[point.record() for point in plan.points],
        runs=[run.record() for run in plan.runs],
    )
