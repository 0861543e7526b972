"""The commands and their options. Each imports what it needs when it runs, to keep --help quick."""

import glob
import itertools
import shlex
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from gossipnet import __version__
from gossipnet.bundled import SCENARIOS
from gossipnet.errors import InputError, RunError

app = Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _scenarios_like(incomplete: str) -> list[str]:
    """For the shell's completion."""
    bundled = [path.stem for path in SCENARIOS.glob("*.toml")]
    files = glob.glob(glob.escape(incomplete) + "*.toml")
    folders = glob.glob(glob.escape(incomplete) + "*/")
    return sorted(name for name in (*files, *folders, *bundled) if name.startswith(incomplete))


ScenarioFile = Annotated[
    str,
    Argument(help="A TOML file, or a name from `gossipnet list`.", autocompletion=_scenarios_like),
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key, such as topology.agents=50."),
]
Out = Annotated[Path | None, Option(metavar="DIR", help="[default: a new folder in results/]")]
Resume = Annotated[bool, Option("--resume", help="Continue from the checkpoints in the folder.")]
Realtime = Annotated[bool, Option("--realtime", help="Wait, so that wall time is emulated time.")]
NoReport = Annotated[bool, Option("--no-report", help="Write no figures and no report.html.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Runs side by side. [default: the cores]")]
Restarts = Annotated[int, Option(metavar="N", help="How often a run survives losing a worker.")]
Timeout = Annotated[float, Option(metavar="SECONDS", help="The silence that counts as death.")]
JoinTimeout = Annotated[float, Option(metavar="SECONDS", help="How long to wait for the others.")]
SecretFile = Annotated[
    Path | None, Option(metavar="FILE", help="The shared secret. [default: $GOSSIPNET_SECRET]")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gossipnet {__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """A network emulator for decentralized optimization."""


def _values(changes: list[str] | None) -> dict[str, Any]:
    values = {}
    for change in changes or []:
        key, equals, text = change.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set takes KEY=VALUE, not {change!r}")
        try:
            values[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.strip()] = text.strip()
    return values


def _scenario(path: str, changes: list[str] | None) -> Any:
    from gossipnet.study.plan import blaming
    from gossipnet.study.scenario import Scenario

    values, scenario = _values(changes), Scenario.load(path)
    with blaming("--set "):
        return scenario.with_settings(values)


def _folders(name: str) -> Iterator[Path]:
    yield Path("results", name)
    yield from (Path("results", f"{name}-{number}") for number in itertools.count(2))


def _latest_folder(name: str) -> Path | None:
    taken = list(itertools.takewhile(Path.exists, _folders(name)))
    return taken[-1] if taken else None


def default_folder(name: str, resume: bool) -> Path:
    """The first of results/NAME, results/NAME-2, ... that is free; to resume, the one before."""
    if resume and (latest := _latest_folder(name)):
        return latest
    for folder in _folders(name):
        try:
            folder.mkdir(parents=True)  # Two runs at once cannot both make it.
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"cannot write results to {folder}: {error.strerror}") from None
        break
    return folder


def _study(scenario: Any, out: Path | None, resume: bool, report: bool, **options: Any) -> None:
    from gossipnet.cli import display
    from gossipnet.study.api import carry_out, plan_for
    from gossipnet.study.engines import Options

    chosen = Options.parse(options)
    plan = plan_for(scenario, out or _latest_folder(scenario.name), resume)
    folder = out or default_folder(scenario.name, resume)
    failure = None
    if resume and not (folder / "run.json").exists():
        print(f"nothing to resume in {folder}; starting there", file=sys.stderr)
    try:
        results = carry_out(plan, chosen, folder, resume, progress=True)
    except KeyboardInterrupt:
        print(f"interrupted; continue with --resume --out {folder}", file=sys.stderr)
        raise
    except RunError as error:
        if error.results is None or not plan.is_sweep:
            raise
        results, failure = error.results, error
    finally:
        if out is None and not any(folder.iterdir()):
            folder.rmdir()
    if any(run.round >= 0 for run in results.stored.header.runs):
        from gossipnet.analysis.answer import Answer

        display.closing_table(Answer(results.comparison, None, None))
        page = f"\nReport:  {results.report()}" if report else ""
        display.say(f"Results: {folder}{page}")
    if failure:
        raise failure


@app.command()
def run(
    scenario: ScenarioFile,
    runtime: Annotated[str, Option(metavar="actors|vector")] = "actors",
    workers: Annotated[
        int | None,
        Option(metavar="N", help="Processes, or for vector threads. [default: the fastest]"),
    ] = None,
    out: Out = None,
    changes: Changes = None,
    resume: Resume = False,
    realtime: Realtime = False,
    no_report: NoReport = False,
    jobs: Jobs = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on Ray: auto, local or host:port.")
    ] = None,
    restarts: Restarts = 3,
    timeout: Timeout = 10.0,
) -> None:
    """Run a scenario and write its results, figures and report."""
    where = {"runtime": runtime, "workers": workers, "jobs": jobs, "ray": ray}
    how = {"realtime": realtime, "restarts": restarts, "timeout": timeout}
    _study(_scenario(scenario, changes), out, resume, not no_report, **where, **how)


@app.command()
def coordinator(
    scenario: ScenarioFile,
    workers: Annotated[int, Option(metavar="N", help="How many workers to wait for.")] = 1,
    listen: Annotated[str, Option(metavar="HOST:PORT")] = "0.0.0.0:7700",
    secret_file: SecretFile = None,
    out: Out = None,
    changes: Changes = None,
    resume: Resume = False,
    realtime: Realtime = False,
    no_report: NoReport = False,
    restarts: Restarts = 3,
    timeout: Timeout = 10.0,
    join_timeout: JoinTimeout = 120.0,
) -> None:
    """Run a scenario on workers that join over TCP."""
    from gossipnet.runtime.actors.transport import read_secret

    where = {"workers": workers, "listen": listen, "secret": read_secret(secret_file)}
    how = {"realtime": realtime, "restarts": restarts, "timeout": timeout}
    how["join_timeout"] = join_timeout
    _study(_scenario(scenario, changes), out, resume, not no_report, **where, **how)


@app.command()
def worker(
    coordinator: Annotated[str, Argument(metavar="HOST:PORT", help="The coordinator's address.")],
    secret_file: SecretFile = None,
    host: Annotated[
        str | None,
        Option(help="The address that other workers use. [default: that facing the coordinator]"),
    ] = None,
    timeout: Timeout = 10.0,
    join_timeout: JoinTimeout = 120.0,
) -> None:
    """Host agents for a coordinator, which sends them and their data."""
    from gossipnet.runtime.actors.remote import host_and_port
    from gossipnet.runtime.actors.transport import read_secret
    from gossipnet.runtime.actors.worker import work

    if not (timeout > 0 and 0 < join_timeout < 2**21):
        raise InputError("--timeout and --join-timeout must be positive numbers of seconds")
    address = "tcp://{}:{}".format(*host_and_port(coordinator))
    work(address, read_secret(secret_file), host, join_timeout, timeout)


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Results folders.")],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="[default: the folder, or for several a new one in results/]"),
    ] = None,
    target: Annotated[float | None, Option(help="The error to reach.")] = None,
    metric: Annotated[str | None, Option(help="A column of metrics.csv.")] = None,
) -> None:
    """Write figures and one self-contained page for one or several results folders."""
    from gossipnet.analysis.comparison import Comparison
    from gossipnet.report.page import write_report
    from gossipnet.store.folder import Folder

    results = Comparison([Folder(folder.expanduser()) for folder in folders])
    fresh = out is None and len(folders) > 1
    out = default_folder("comparison", resume=False) if fresh else out or folders[0]
    try:
        print(write_report(results, out, target, metric))
    finally:
        if fresh and not any(out.iterdir()):
            out.rmdir()


@app.command()
def reprice(
    folder: Annotated[Path, Argument(metavar="DIR", help="A results folder. It is not changed.")],
    changes: Annotated[
        list[str], Option("--set", metavar="network.KEY=VALUE", help="Such as network.latency=5ms.")
    ],
) -> None:
    """Print a finished run's closing table under another network, without computing again."""
    from gossipnet.analysis.answer import Answer
    from gossipnet.analysis.repricing import repriced
    from gossipnet.cli import display
    from gossipnet.results import load

    results, values = load(folder), _values(changes)
    if others := [key for key in values if not key.startswith("network.")]:
        raise InputError(f"--set {others[0]}: only keys of network can change without a new run")
    display.closing_table(Answer(repriced(results.comparison, values), None, None))


@app.command()
def tune(
    scenario: ScenarioFile,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="It may be SCENARIO. [default: NAME-tuned.toml]")
    ] = None,
    samples: Annotated[float | None, Option(help="Each run's budget of samples.")] = None,
    bytes: Annotated[str | None, Option(help="Or of bytes, such as 500MB.")] = None,
    time: Annotated[str | None, Option(help="Or of emulated time, such as 60s.")] = None,
    only: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Tune this method, and keep the others.")
    ] = None,
    changes: Changes = None,
    jobs: Jobs = None,
) -> None:
    """Search each method's parameters under one budget, and write a scenario with the winners."""
    from gossipnet.cli import display
    from gossipnet.study import tuning

    loaded = _scenario(scenario, changes)
    path = out or Path(f"{loaded.name}-tuned.toml")
    budget: dict[str, Any] = {"samples": samples, "bytes": bytes, "time": time}
    display.winners(tuning.tune(loaded, out=path, only=only, jobs=jobs, progress=True, **budget))
    print(f"Scenario: {path}")


@app.command()
def inspect(scenario: ScenarioFile, changes: Changes = None) -> None:
    """Show a scenario's graph, constants, derived parameters and expected costs."""
    from gossipnet.cli import display
    from gossipnet.study.inspection import inspect_scenario

    display.sections(inspect_scenario(_scenario(scenario, changes)))


@app.command()
def new(
    file: Annotated[Path, Argument(help="It must not exist yet.")] = Path("study.toml"),
    like: Annotated[
        str | None,
        Option(metavar="SCENARIO", help="Copy a bundled one, and the files that it reads."),
    ] = None,
) -> None:
    """Write a commented scenario to start from, and a schema for your editor."""
    from gossipnet.study.starter import write_starter

    path = write_starter(file, like)
    print(f"Wrote {path}. Next: gossipnet run {shlex.quote(str(path))}")


@app.command()
def schema() -> None:
    """Print the JSON schema of a scenario."""
    from gossipnet.study.schema import schema_text

    print(schema_text())


@app.command()
def watch(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A results folder, also one yet to come.")
    ],
    x: Annotated[str, Option(help="rounds, samples, bytes, time, or a column.")] = "time",
    metric: Annotated[str | None, Option(help="A column of metrics.csv.")] = None,
    once: Annotated[bool, Option("--once", help="Draw what is there, and end.")] = False,
) -> None:
    """Draw a folder's curves in the terminal until its study ends."""
    from gossipnet.cli.watching import watch_folder

    watch_folder(folder.expanduser(), x, metric, once)


@app.command("list")
def list_(
    name: Annotated[str | None, Argument(help="Say all about this one.")] = None,
    markdown: Annotated[bool, Option("--markdown", help="Only the methods, as a table.")] = False,
) -> None:
    """List the methods, codecs, graphs, losses, network profiles and scenarios."""
    from gossipnet.cli import display
    from gossipnet.study import catalogue

    if markdown:
        print(catalogue.methods_markdown())
    elif name:
        display.sections(catalogue.details(name))
    else:
        display.names(catalogue.names())
