"""Figures and tables for a paper."""

import itertools
import shutil
import subprocess

import matplotlib
import pytest
import small
from matplotlib.text import Text

from gossipnet import InputError

NAMES = ["lmt", "dsgd", "dsgt", "exact-diffusion", "led"]
ODD = "$5 & 10%_\u03b7$"


@pytest.fixture(scope="module")
def results():
    methods = [{"name": name, "step_size": 0.05} for name in NAMES]
    return small.run(*methods, methods[1] | {"label": ODD}, rounds=200, trials=2)


def texts_of(figure):
    figure.draw_without_rendering()
    found = list(figure.legends[0].get_texts())
    for axes in figure.axes:
        found += [axes.title, axes.xaxis.label, axes.yaxis.label]
        for axis in (axes.xaxis, axes.yaxis):
            low, high = axis.get_view_interval()
            found += [t.label1 for t in axis.get_major_ticks() if low <= t.get_loc() <= high]
    return [text for text in found if text.get_text() and text.get_visible()]


@pytest.mark.parametrize("size", [3.4, (3.4, 1.8), 7])
@pytest.mark.parametrize(
    ("x", "y"), [(["round", "wire_bytes"], None), ("emulated_s", ["loss", "consensus_error"])]
)
def test_nothing_is_clipped_or_overlaps(results, size, x, y):
    figure = results.plot(x, y, size=size)
    assert figure.get_figwidth() == (size[0] if isinstance(size, tuple) else size)
    boxes = [(text, text.get_window_extent()) for text in texts_of(figure)]
    page = figure.bbox.padded(0.5)
    assert [text for text, b in boxes if not (page.contains(*b.p0) and page.contains(*b.p1))] == []
    assert [(a, b) for (a, p), (b, q) in itertools.combinations(boxes, 2) if p.overlaps(q)] == []


def test_names_are_the_papers_or_the_users_in_the_users_order(results):
    figure = results.plot(algorithms=["led", "lmt", ODD], labels={"led": r"$\alpha$-LED"})
    texts = [text.get_text() for text in texts_of(figure)]
    assert texts[:3] == [r"$\alpha$-LED", "LMT", ODD.replace("$", r"\$")]
    assert "Squared distance to the optimum" in [text.replace("\n", " ") for text in texts]
    with pytest.raises(InputError, match="did you mean 'lmt'"):
        results.plot(labels={"lmtt": "LMT"})


def test_the_users_rcparams_are_honoured(results):
    wanted = {"font.family": "serif", "font.size": 13, "figure.figsize": (5, 4)}
    with matplotlib.rc_context(wanted | {"lines.linewidth": 3}):
        figure = results.plot()
    label = figure.axes[0].xaxis.label
    assert (label.get_family(), label.get_size()) == (["serif"], 13)
    assert list(figure.get_size_inches()) == [5, 4]
    assert max(line.get_linewidth() for line in figure.axes[0].lines) == 3
    assert all(text.get_family() != ["serif"] for text in results.plot().findobj(Text))


def test_a_table_has_the_chosen_rows_and_columns(results):
    table = results.to_latex(
        algorithms=["led", "lmt"], columns=["final", "round"], labels={"round": "$T$"}
    )
    header, *rows = (line.split(" & ") for line in table.splitlines() if " & " in line)
    assert header[::2] == ["Method", r"$T$ \\"]
    assert "Final squared" in header[1]
    assert [row[0] for row in rows] == ["LED", "LMT"]
    with pytest.raises(InputError, match="unknown column"):
        results.to_latex(columns=["speed"])


@pytest.mark.parametrize("metric", ["distance_sq", "loss", "accuracy"])
def test_a_tables_final_error_is_the_summarys(results, metric):
    keys = {"algorithms": "lmt", "columns": "final", "spread": False}
    text = results.to_latex(metric=metric, **keys).split("LMT & $")[1].split(" ")[0]
    shown = float(text.replace(r"{\times}10^{", "e").replace(r"$\%", "e-2").rstrip("}$"))
    tolerance = 0.05 if metric == "distance_sq" else 0.001
    assert shown == pytest.approx(results.summary(metric=metric)["final"][0], rel=tolerance)


def test_a_cost_of_only_some_trials_is_marked():
    method = {"name": "gossip"}
    keys = {"trials": 4, "vary": ["graph"], "topology": {"graph": "erdos-renyi", "agents": 7}}
    results = small.run(method, problem={"loss": "average"}, evaluate_every=1, **keys)
    finals = sorted(results.metrics.query("round == 12")["distance_sq"])
    target = (finals[1] * finals[2]) ** 0.5
    reached = results.summary(target)["reached"][0]
    assert 0 < reached < 4
    assert f"({reached}/4)" in results.to_latex(target, columns="round")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_figure_and_table_compile(results, tmp_path):
    results.plot(["round", "samples"], size=3.4).savefig(tmp_path / "curves.pdf")
    opening = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    body = f"\\includegraphics{{curves}}\n{results.to_latex(target=1e-5)}"
    (tmp_path / "paper.tex").write_text(f"{opening}{body}\\end{{document}}")
    line = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-1500:]
