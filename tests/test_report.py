"""Tables, figures and the report's files, against hand counts and closed forms."""

import csv
import io
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gossipnet
from gossipnet import InputError
from gossipnet.analysis.answer import Answer
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.repricing import Replay
from gossipnet.report import canvas, winners
from gossipnet.report.curves import Series, mean_of, thinned
from gossipnet.report.files import replace_report
from gossipnet.report.link_load import link_load
from gossipnet.report.page import write_report
from gossipnet.report.tables import as_csv, as_html
from gossipnet.report.time_use import time_split, timeline_of
from gossipnet.store import files

SCRIPT, MATH, FORMULA = "<script>alert(1)</script>", r"_a $\oops$ 5% & b", "=1+1"


def method(name, label=None, step_size=0.2, **more):
    return {"name": name, "label": label or name, "step_size": step_size, "batch_size": 4} | more


def run(**changes):
    scenario = {
        "rounds": 30,
        "evaluate_every": 2,
        "data": {"source": "synthetic", "rows": 120, "features": 4},
        "problem": {"loss": "logistic", "l2": 0.5},
        "topology": {"graph": "ring", "agents": 4},
        "network": {
            "latency": "10ms",
            "bandwidth": "1Mbit/s",
            "compute": "1ms",
            "transport": "ideal",
        },
        "algorithm": [method("dsgd"), method("dsgt")],
    }
    return gossipnet.run(scenario | changes, "vector", jobs=1)


@cache
def plain():
    return run()


@cache
def awkward():
    methods = [method("dsgd", SCRIPT), method("scaffold", MATH), method("dsgd", FORMULA, 100)]
    return run(trials=2, algorithm=methods)


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are built but not rendered, which is most of a report's time."""
    monkeypatch.setattr(canvas.Sheet, "encoded", lambda self, format: b"figure")


def together(*results):
    return Comparison([one.stored for one in results])


def page_of(results, out, target=None):
    return write_report(together(*results), out, target, None).read_text()


def test_trials_are_averaged_at_equal_cost_and_only_as_far_as_all_got():
    slow, fast = np.arange(0, 7.0, 2), np.arange(0, 13.0, 3)
    mean = mean_of([Series(slow, 20 - slow), Series(fast, 24 - 2 * fast)], logarithmic=False)
    np.testing.assert_allclose(mean.x, slow)
    np.testing.assert_allclose(mean.y, 22 - 1.5 * slow)
    np.testing.assert_allclose(mean.band[1] - mean.y, abs(4 - slow) / 2**0.5, atol=1e-12)
    mean = mean_of([Series(slow, 10**-slow), Series(fast, 99 * 10**-fast)], logarithmic=True)
    np.testing.assert_allclose(mean.y, 50 * 10**-slow)
    np.testing.assert_allclose(mean.band[0], 10**-slow)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(1, 3000), st.integers(0, 99), st.booleans())
def test_thinning_keeps_the_ends_and_the_extremes(count, seed, log_x):
    y = np.random.default_rng(seed).normal(size=count)
    thin = thinned(Series(np.arange(count), y), 20, log_x)
    assert len(thin.x) <= 42
    assert {0, count - 1, y.argmin(), y.argmax()} <= set(thin.x)


def test_plot_has_a_row_per_point_and_draws_the_mean_of_the_trials():
    results = run(trials=2, sweep={"topology.agents": [3, 5]})
    panels = results.plot(["round", "wire_bytes"], "loss").axes
    assert [axes.get_title()[-1] for axes in panels] == ["3", "3", "5", "5"]
    assert panels[1].get_xlabel() == "Bytes sent (kB)"
    rows = results.metrics.query("algorithm == 'dsgt' and `topology.agents` == 5")
    expected = rows.groupby("wire_bytes")["loss"].mean().reset_index()
    np.testing.assert_allclose(panels[3].lines[1].get_xydata(), expected)


def test_a_diverged_run_is_marked_and_does_not_flatten_the_others():
    figure = awkward().plot("round")
    (axes,) = figure.axes
    crosses = [line for line in axes.lines if line.get_marker() == "X"]
    assert len(crosses) == 2
    assert axes.get_ylim()[1] < 1e4 * awkward().metrics["distance_sq"][0]
    texts = [text.get_text() for text in figure.legends[0].get_texts()]
    assert set(texts) == {SCRIPT, MATH.replace("$", r"\$"), FORMULA, "diverged"}


def test_exact_zeros_lie_on_the_lower_edge():
    (axes,) = plain().plot("round", "consensus_error", log_y=True).axes
    assert axes.lines[0].get_ydata()[0] == axes.get_ylim()[0] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "emulated"}, "emulated_s"),
        ({"algorithms": ["dsgdd"]}, "unknown algorithm"),
        ({"points": [1]}, "from 0 to 0"),
        ({"x": ["round"] * 61}, "60 panels"),
    ],
)
def test_plot_refuses(options, message):
    with pytest.raises(InputError, match=message):
        plain().plot(**options)


def test_plotting_leaves_the_users_matplotlib_alone():
    script = f"""
import sys, matplotlib, gossipnet
matplotlib.rcParams.update({{"font.size": 14, "backend": "svg"}})
before = dict(matplotlib.rcParams)
png = gossipnet.load({str(plain().folder)!r}).plot()._repr_png_()
assert png.startswith(b"\\x89PNG") and dict(matplotlib.rcParams) == before
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_floats_are_read_exactly():
    with (plain().folder / "metrics.csv").open() as file:
        written = [float(row["grad_norm_sq"]) for row in csv.DictReader(file)]
    assert plain().metrics["grad_norm_sq"].tolist() == written


def test_labels_stay_text_in_every_table():
    latex = awkward().to_latex()
    assert r"\_a \$\textbackslash{}oops\$ 5\% \& b & " in latex
    assert latex.isascii() and r"$\pm$" in latex
    assert "<script>" not in awkward()._repr_html_()
    rows = list(csv.DictReader(io.StringIO(as_csv(Answer(awkward().comparison, None, None)))))
    assert [row["algorithm"] for row in rows] == [SCRIPT, MATH, "'" + FORMULA]


def test_the_sentence_names_the_first_to_the_target():
    target = plain().metrics["distance_sq"][0] / 2
    hits = plain().metrics.query("distance_sq <= @target").sort_values("emulated_s")
    answer = Answer(plain().comparison, target, None)
    assert answer.sentence().startswith(hits["algorithm"].iloc[0])
    assert "automatically" not in as_html(answer) and "automatically" in plain()._repr_html_()
    assert Answer(plain().comparison, 1e-30, None).sentence().startswith("No method reaches")
    assert "holds at the start" in Answer(plain().comparison, 1e9, None).sentence()


def test_timeline_and_time_split_equal_a_hand_count():
    stragglers = {"agents": [0], "slowdown": 10}
    network = {"latency": "10ms", "bandwidth": "unlimited", "compute": "1ms"}
    results = run(network=network | {"stragglers": stragglers}, algorithm=[method("dsgd")])
    line = timeline_of(Replay(results.stored, 0), results.stored.header.runs[0])
    # Compute, wait and transfer of the exchange, then of the round's end. Agent 2 does not hear 0.
    expected = [[40, 0, 0, 0, 10, 0], [4, 36, 10, 0, 0, 0], [4, 0, 10, 0, 36, 0]]
    np.testing.assert_allclose(1e3 * np.diff(line.edges, axis=0)[:6, :3].T, expected, atol=1e-9)
    np.testing.assert_allclose(line.round_ends, [0.05, 0.1, 0.15])
    combined = results.comparison
    figure, _ = time_split(combined, Answer(combined, 1e-30, None))
    assert (
        figure.axes[0].texts[0].get_text().strip()
        == "1.5 s, 26% compute (ended short of the target)"
    )


def test_link_load_is_the_share_of_time_spent_sending():
    figure, _ = link_load(plain().comparison)
    packet = 8 * (4 * 8 + 32 + 66) / 1e6
    busy = figure.axes[0].collections[0].get_array()
    np.testing.assert_allclose(busy, [100 * packet / (0.014 + packet)] * 4)


def test_the_map_across_folders_shows_the_winners_of_one_scenario():
    methods = [method("dsgd", "few", 0.5, batch_size=40), method("dsgd", "cheap", 0.1)]
    target = plain().metrics["distance_sq"][0] / 2
    table = run(algorithm=methods).winner_map(target=target).query("winner")
    table = table.sort_values("emulated_s").drop_duplicates(["latency_s", "bandwidth_bps"])
    assert table["algorithm"].nunique() == 2
    apart = together(*(run(algorithm=[one]) for one in methods))
    figure, _ = winners.winner_maps(apart, Answer(apart, target, None))
    for line, label in zip(figure.axes[0].lines, ("few", "cheap"), strict=False):
        cells = table[table["algorithm"] == label][["latency_s", "bandwidth_bps"]]
        assert set(map(tuple, line.get_xydata())) == set(map(tuple, np.log10(cells.to_numpy())))


def test_clashing_labels_are_told_apart(tmp_path, unrendered):
    first, second = plain().save(tmp_path / "a/run"), run(rounds=4).save(tmp_path / "b/run")
    summary = Answer(together(first, second, first), None, None).standings.summary
    assert list(summary["algorithm"]) == [f"{m} ({f}/run)" for f in "ab" for m in ("dsgd", "dsgt")]
    assert list(summary["final"]) == [*first.summary()["final"], *second.summary()["final"]]
    other = run(problem={"loss": "logistic", "l2": 1}, sweep={"seed": [1, 2]})
    assert "not like for like" in page_of([first, second, other], tmp_path / "out")


def test_only_a_reports_own_files_are_replaced(tmp_path):
    replace_report(tmp_path, {"report.html": b"1", "figures/old.png": b"1"})
    (tmp_path / "figures/mine.png").write_bytes(b"1")
    replace_report(tmp_path, {"report.html": b"2"})
    assert [path.name for path in tmp_path.glob("figures/*.png")] == ["mine.png"]
    with pytest.raises(InputError, match=r"mine\.png"):
        replace_report(tmp_path, {"report.html": b"3", "figures/mine.png": b"3"})
    assert (tmp_path / "report.html").read_bytes() == b"2"
    (tmp_path / "report.html").write_bytes(b"edited")
    with pytest.raises(InputError, match="edited since"):
        replace_report(tmp_path, {"report.html": b"3"})


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"rounds": 0}, "There is no timeline"),
        ({"topology": {"graph": "ring", "agents": 1}}, "No finished run sent a message"),
        ({"faults": {"deadline": "1s"}}, "cannot be re-priced"),
        ({"algorithm": [method("dsgd", step_size=1e200)]}, "1 diverged"),
        ({"topology": {"graph": "random-matching", "agents": 4}}, "The graph changes"),
        (
            {"topology": {"graph": "directed-ring", "agents": 4}, "algorithm": [method("sgp")]},
            'id="link-load"',
        ),
        (
            {
                "topology": {"graph": "ring", "agents": 300},
                "data": {"source": "synthetic", "rows": 300, "features": 2},
            },
            "shown as a matrix",
        ),
        ({"rounds": 2, "sweep": {"seed": list(range(13))}}, "12 of the sweep"),
    ],
)
def test_unusual_runs(tmp_path, unrendered, changes, expected):
    assert expected in page_of([run(**changes)], tmp_path)


def test_an_interrupted_folder_without_totals_or_checkpoints(tmp_path, unrendered):
    folder = plain().save(tmp_path / "cut").folder
    header = gossipnet.load(folder).stored.header
    for record, status in zip(header.runs, ("interrupted", "pending"), strict=True):
        record.status, record.rows_bytes = status, 0
        rows = files.rows_path(folder, record.run)
        rows.write_bytes(rows.read_bytes()[: 5000 if status == "interrupted" else 0])
    files.write_header(folder, header, durable=False)
    shutil.rmtree(folder / "checkpoints")
    page = page_of([gossipnet.load(folder)], folder)
    assert "2 of 2 runs did not finish" in page and "figure is left out" in page


def test_the_map_is_left_out_of_huge_runs(tmp_path, unrendered, monkeypatch):
    monkeypatch.setattr(winners, "_SECONDS", 0.0)
    assert "runs are too long" in page_of([plain()], tmp_path)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return write_report(awkward().comparison, tmp_path_factory.mktemp("report"), None, None)


def test_every_figure_has_a_pdf_with_truetype_fonts(report):
    figures = {path.stem for path in report.parent.glob("figures/*.png")}
    errors = {f"error-{axis}" for axis in ("rounds", "samples", "bytes", "time")}
    others = {"consensus", "accuracy", "time-split", "link-load", "winner-map"}
    assert figures == errors | others
    for name in figures:
        pdf = (report.parent / f"figures/{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(report, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    alone = tmp_path / "sent.html"
    shutil.copy(report, alone)
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    requests, trouble = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=[f"--disable-{one}" for one in quiet]
        )
        page = browser.new_page(viewport={"width": 420, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda cause: trouble.append(cause))
        page.goto(alone.as_uri())
        labels = page.locator(".summary tbody td:first-child").all_text_contents()
        assert labels == [SCRIPT, MATH, FORMULA]
        assert page.locator("script").count() == 0
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 9 and min(widths) > 500
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert trouble == []
