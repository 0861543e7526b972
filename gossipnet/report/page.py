"""The report's sections, and the page that holds them."""

import base64
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gossipnet.analysis.answer import Answer
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.wording import SHORT_NAMES, TITLES, in_words, title_of
from gossipnet.errors import InputError
from gossipnet.report.agent_errors import agent_errors
from gossipnet.report.asynchrony import event_timelines, first_trials, staleness
from gossipnet.report.busiest import busiest_links
from gossipnet.report.canvas import Drawing, Omitted, evenly, house_style
from gossipnet.report.convergence import plot
from gossipnet.report.files import replace_report
from gossipnet.report.latex import Layout, as_latex
from gossipnet.report.link_load import link_load
from gossipnet.report.settings import settings_of
from gossipnet.report.tables import MOST_ROWS, TEMPLATES, as_csv, as_html
from gossipnet.report.time_use import time_split, timelines
from gossipnet.report.winners import across_sweep, winner_maps
from gossipnet.store.records import COSTS, MONEY
from gossipnet.verdict import higher_is_better

_MOST_POINTS, _MOST_METHODS, _MOST_LINES = 12, 50, 200


class Picture(NamedTuple):
    name: str
    caption: str
    width: int
    files: dict[str, bytes]

    @property
    def base64(self) -> str:
        return base64.b64encode(self.files["png"]).decode()


@dataclass
class Section:
    title: str
    remarks: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)

    def add(self, name: str, draw: Callable[[], Drawing]) -> "Section":
        """Add a figure, or the reason why there is none."""
        try:
            with house_style():
                figure, caption = draw()
        except Omitted as reason:
            self.remarks.append(str(reason))
        except InputError as error:
            self.remarks.append(f"This figure is left out: {error}.")
        else:
            files = {format: figure.encoded(format) for format in ("png", "pdf")}
            self.pictures.append(Picture(name, caption, round(100 * figure.get_figwidth()), files))
        return self


def write_report(results: Comparison, out: Path, target: float | None, metric: str | None) -> Path:
    """Write out/figures/ and out/report.html. Gives the page's path."""
    results = results.formal()
    answer = Answer(results, target, metric)
    measured = results.metrics.dropna(subset=answer.metric)["run"].unique()
    for folder in set(results.folders) - {results.origins[run].folder for run in measured}:
        raise InputError(f"{folder.path} holds no value of {answer.metric}")
    replace_report(out, _report_files(results, answer))
    return out / "report.html"


def _report_files(results: Comparison, answer: Answer) -> dict[str, bytes]:
    """The content of every file of the report, by its path in the folder."""
    sections = [
        *_convergence(results, answer),
        Section("Where the time went").add("time-split", partial(time_split, results, answer)),
        Section("Link load")
        .add("link-load", partial(link_load, results))
        .add("busiest-links", partial(busiest_links, results)),
        *_timelines(results),
        Section("Winner map").add("winner-map", partial(winner_maps, results, answer)),
    ]
    several, latex = len(results.folders) > 1, as_latex(answer, Layout())
    page = TEMPLATES.get_template("report.html").render(
        title=", ".join(results.names) if several else results.folders[0].header.name,
        about=_about(results),
        answer=answer,
        table=as_html(answer),
        latex=latex if len(answer.standings.rows) <= MOST_ROWS else "",
        sections=sections,
        names=results.names,
        settings=settings_of(results.folders),
    )
    texts = {
        "figures/summary.tex": latex,
        "figures/summary.csv": as_csv(answer),
        "report.html": page,
    }
    return {
        f"figures/{picture.name}.{format}": content
        for section in sections
        for picture in section.pictures
        for format, content in picture.files.items()
    } | {name: text.encode() for name, text in texts.items()}


def _timelines(results: Comparison) -> list[Section]:
    section = Section("Timeline")
    if not all(run.asynchronous for run in results.records):
        section.add("timeline", partial(timelines, results))
    if not first_trials(results):
        return [section]
    section.add("timeline-asynchronous", partial(event_timelines, results))
    return [section, Section("Staleness").add("staleness", partial(staleness, results))]


def _about(results: Comparison) -> str:
    counts = [point.facts["agents"] for point in results.stored_points]
    low, high = min(counts), max(counts)
    agents = f"{low:,} to {high:,} agents" if high > low else f"{low:,} agent" + "s" * (low > 1)
    statuses = Counter(results.runs["status"])
    return f"{agents} · runs: " + ", ".join(f"{n:,} {status}" for status, n in statuses.items())


def _convergence(results: Comparison, answer: Answer) -> list[Section]:
    every, metric = list(results.runs["algorithm"].unique()), answer.metric
    summary = answer.standings.summary
    ranked = summary.sort_values(
        ["emulated_s", "final"], ascending=[True, not higher_is_better(metric)]
    )
    best = set(ranked["algorithm"].unique()[:_MOST_METHODS])
    labels = [label for label in every if label in best]
    count = len(results.points)
    points = evenly(count, min(_MOST_POINTS, _MOST_LINES // len(labels)))

    def lines(x: str, ys: list[str], caption: str, target: float | None = None) -> Drawing:
        return Drawing(plot(results, x, ys, target, labels, points), caption)

    errors, others = Section("Convergence"), Section("Agreement and other measures")
    if summary["trials"].max() > 1:
        errors.remarks.append(
            "Lines are means over trials at equal cost, as far as every trial got, and thin lines "
            "are single trials that went further or diverged. Bands are one standard deviation "
            "either way; on a logarithmic axis they end at the lowest trial."
        )
    errors.remarks.append("Where all curves level off early, a panel ends soon after they have.")
    if len(labels) < len(every):
        errors.remarks.append(f"The best {len(labels)} of {len(every)} methods are drawn.")
    if len(points) < count:
        errors.remarks.append(
            f"{len(points)} of the sweep's {count} points have a panel; "
            "Results.plot(points=...) draws any other."
        )
    if count > 1:
        errors.add("sweep", partial(across_sweep, results, answer, labels))
    target = answer.target if answer.has_target else None
    for x in answer.curves.axes:
        caption = f"{title_of(metric)} against {in_words(x)}."
        errors.add(f"error-{SHORT_NAMES[x]}", partial(lines, x, [metric], caption, target))

    measured = [name for name in results.metrics.select_dtypes("number") if name != metric]
    standard = {*TITLES, *COSTS, *results.swept, "trial"}
    if not results.has_prices:  # Then it is a name that a method chose.
        standard.remove(MONEY)
    per_agent = "worst_distance_sq" if metric == "distance_sq" else "distance_sq"
    groups = {
        "consensus": (
            ["consensus_error", per_agent],
            "An error at the mean model hides disagreement. Consensus error is the agents' mean "
            "squared distance from that mean. Exact zeros lie on a logarithmic axis's lower edge.",
        ),
        "accuracy": (
            ["agent_accuracy", "agent_test_accuracy"]
            if "agent_loss" in results.metrics
            else ["accuracy", "test_accuracy"],
            "Accuracy: of the agents' own models where the title says so, else of their mean.",
        ),
        "recorded": (
            [name for name in measured if name not in standard][:3],
            "What the methods or the problem recorded.",
        ),
    }
    for name, (wanted, caption) in groups.items():
        # A server's agents, for one, always agree.
        if ys := [c for c in wanted if c in measured and results.metrics[c].nunique() > 1]:
            others.add(name, partial(lines, "round", ys, caption))
    if any(point.scenario.get("agent_errors") for point in results.stored_points):
        others.add("agent-errors", partial(agent_errors, results))
    return [errors, others] if others.pictures else [errors]
