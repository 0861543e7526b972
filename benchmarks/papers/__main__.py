"""python -m benchmarks.papers FOLDER...: print each folder's numbers and redraw its figure."""

import argparse
import io
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from benchmarks.papers import claims
from gossipnet.algorithms import PAPER_NAMES
from gossipnet.errors import InputError, unknown
from gossipnet.report.canvas import COLOURS
from gossipnet.results import Results, load

Drawing = Callable[[Results], Figure]
COSTS = ["wire_bytes", "emulated_s"]


def beside_costs(x: str) -> Drawing:
    return lambda results: results.plot([x, *COSTS])


def rounds_against_gap(results: Results) -> Figure:
    rounds = claims.rounds_by_gap(results)
    figure = Figure((5.2, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="1 / spectral gap", ylabel="Rounds to the target")
    for name, colour in (("lmt", "#0072B2"), ("led", "#009E73")):
        for step, style in (("best", "o-"), (0.16, "s--")):
            label = f"{name}, step: {step}"
            axes.loglog(1 / rounds.index, rounds[name, step], style, color=colour, label=label)
    axes.legend(frameon=False)
    return figure


def error_against_slowdown(results: Results) -> Figure:
    figure = Figure((8, 3.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (partition, errors) in zip(panels, claims.final_errors(results), strict=True):
        for colour, name in zip(COLOURS, errors["mean"], strict=False):
            mean, deviation = errors["mean", name], errors["std", name]
            style = {"color": colour, "marker": "o", "label": PAPER_NAMES.get(name, name)}
            axes.errorbar(errors.index, mean, deviation, capsize=2, **style)
        axes.set(title=partition, xscale="log", yscale="log", xlabel="Slowdown of four agents")
        axes.set_xticks(errors.index, errors.index)
        axes.tick_params("x", which="minor", bottom=False)
    panels[0].set_ylabel("Squared distance after 3 s")
    panels[0].legend(frameon=False)
    return figure


STUDIES: dict[str, tuple[Callable[[Results], claims.Tables], Drawing | None]] = {
    "lmt-figure-1": (claims.comparison, beside_costs("round")),
    "lmt-figure-2": (claims.comparison, beside_costs("round")),
    "lmt-tuned": (claims.comparison, beside_costs("round")),
    "lmt-gap": (claims.gap, rounds_against_gap),
    "lmt-batches": (claims.allocation, None),
    "d-nss-figure-1": (claims.comparison, beside_costs("samples")),
    "d-nss-figure-2": (claims.comparison, beside_costs("samples")),
    "d-nss-saving": (claims.saving, None),
    "d-nss-time": (claims.allocation, None),
    "speeds": (claims.final_errors, error_against_slowdown),
    "tradeoffs": (claims.comparison, lambda results: results.plot(COSTS, log_x=False)),
}


def save(figure: Figure, path: Path) -> None:
    """With a palette, the file is a third of the size."""
    content = io.BytesIO()
    figure.savefig(content, dpi=120)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(content).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(path)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.papers", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="results of the papers' scenarios")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    options = parser.parse_args()
    for folder in options.folders:
        try:
            results = load(folder)
            if (name := results.info["name"]) not in STUDIES:
                raise InputError(f"{folder}: {unknown('scenario', name, STUDIES)}")
        except InputError as error:
            parser.error(str(error))
        tables, draw = STUDIES[name]
        for title, table in tables(results):
            print(f"\n{name}: {title}\n{table.to_string(float_format='{:.4g}'.format, na_rep='-')}")
        if draw:
            save(draw(results), options.figures / f"{name}.png")


if __name__ == "__main__":
    main()
