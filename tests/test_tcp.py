"""TCP against hand counts, closed forms, and the times that Linux took."""

import math

import numpy as np
import pytest
from network_world import Net, run
from pytest import approx

from benchmarks import tcp_check
from gossipnet import InputError
from gossipnet.network import tcp

SEGMENT, FRAMING = 1448, 74


def one_way(transport="cubic", **network):
    """On a directed ring no data meets the acknowledgements."""
    return Net("directed-ring", 3, transport=transport, **{"latency": "50ms"} | network)


def segments(count, pause=0):
    return "mix", pause, count * SEGMENT - FRAMING


@pytest.mark.parametrize(
    ("count", "flights"), [(1, 1), (10, 1), (11, 2), (30, 2), (31, 3), (631, 7)]
)
def test_slow_start_doubles_from_ten_segments(count, flights):
    assert one_way().play(segments(count))["emulated_s"][0] == approx(0.1 * flights - 0.05)


def test_a_kept_connection_keeps_its_window():
    assert one_way().play(segments(150), rounds=9)["emulated_s"][[0, -1]] == approx([0.35, 0.05])


@pytest.mark.parametrize(("pause", "flights"), [(0.2, 1), (0.3, 2), (0.6, 3), (10, 4)])
def test_a_pause_halves_the_window_for_each_timeout(pause, flights):
    # 150 segments leave a window of 160. The timeout is 305 ms, and the pause begins 50 ms late.
    costs = one_way(compute=f"{pause}s").play(segments(150, 1), rounds=2)
    assert costs["emulated_s"][1] - pause == approx(0.1 * flights - 0.05)


def test_bbr_keeps_its_rate_over_a_pause():
    rounds = {
        transport: one_way(transport, compute="10s").play(segments(150, 1), rounds=12)
        for transport in ("bbr", "cubic")
    }
    # It has seen at most the message in 100 ms and at least in 100 ms + T, and goes 2.885 as fast.
    assert 0.1 / 2.885 < rounds["bbr"]["emulated_s"][-1] - 10.05 < 0.1 / 1.885
    assert rounds["cubic"]["emulated_s"][-1] - 10 == approx(0.35)


@pytest.mark.parametrize("transport", ["cubic", "bbr"])
@pytest.mark.parametrize("window", [2**16, 2**22])
def test_the_send_buffer_caps_a_round_trip(transport, window):
    seconds = one_way(transport, window=window).play(("mix", 0, 10**9))["emulated_s"][0]
    assert 10**9 / seconds == approx(tcp.USABLE_BUFFER * window / 0.1, rel=0.04)


@pytest.mark.parametrize("loss", [1e-4, 1e-3, 1e-2])
def test_on_a_short_path_loss_gives_mathis_rate(loss):
    size = min(int(300 / loss * SEGMENT), 10**9)
    costs = one_way(latency="2ms", packet_loss=loss).play(("mix", 0, size), rounds=4)
    mathis = SEGMENT * math.sqrt(1.5 / loss) / 0.004
    assert size / costs["mean_latency_s"].mean() == approx(mathis, rel=0.25)
    packets = 3 * size / SEGMENT
    assert costs["network_bytes"].mean() == approx(packets * (1514 / (1 - loss) + 33), rel=2e-3)


def test_a_message_too_long_to_follow_takes_what_its_parts_would():
    long, parts = (one_way(latency="5ms", packet_loss=0.003) for _ in range(2))
    whole = long.play(("mix", 0, 10**9), rounds=5)["mean_latency_s"].mean()
    part = parts.play(("mix", 0, 10**8), rounds=30)["mean_latency_s"].mean()
    assert whole == approx(10 * part, rel=0.04)


@pytest.mark.parametrize(("payload", "size"), [(0, 199), (128, 327), (1374, 1580), (1375, 1647)])
def test_bytes_include_framing_and_acknowledgements(payload, size):
    assert one_way().play(("mix", 0, payload))["network_bytes"][0] == 3 * size


def test_opposite_data_slows_a_long_transfer():
    links = {"latency": "20ms", "bandwidth": "20Mbit/s", "transport": "cubic"}
    at_line_rate = 8 * 2e7 * 1514 / 1448 / 20e6
    alone, both = (
        Net(graph, 3, **links).play(("mix", 0, 2 * 10**7), rounds=2)["emulated_s"][1]
        for graph in ("directed-ring", "ring")
    )
    assert alone == approx(at_line_rate, rel=0.02)
    assert 1.15 < both / at_line_rate < 1.35
    quick_way_back = [{"between": [1, 0], "one_way": True, "bandwidth": "1Gbit/s"}]
    uneven = Net("path", 2, link=quick_way_back, **links).play(("mix", 0, 2 * 10**7), rounds=2)
    assert uneven["emulated_s"][1] == approx(at_line_rate, rel=0.03)


@pytest.mark.parametrize("transport", ["cubic", "bbr"])
@pytest.mark.parametrize("seed", range(15))
def test_tcp_is_never_faster_than_the_line_and_always_ends(transport, seed):
    rng = np.random.default_rng(seed)
    network = {
        "latency": f"{rng.choice([0, 1e-5, 0.01, 2])}s",
        "bandwidth": rng.choice(["1kbit/s", "5Mbit/s", "100Gbit/s", "unlimited"]),
        "uplink": rng.choice(["3Mbit/s", "unlimited"]),
    }
    phases = [("mix", int(rng.integers(2)), int(10 ** rng.uniform(0, 9))) for _ in range(3)]
    loss = float(rng.choice([0, 1e-6, 0.05, 0.9]))
    real = Net(transport=transport, packet_loss=loss, **network).play(*phases, rounds=3)
    line = Net(**network).play(*phases, rounds=3)
    assert np.isfinite(real["emulated_s"]).all()
    assert (real["emulated_s"] >= line["emulated_s"] * (1 - 1e-9)).all()


def test_the_default_is_cubic_and_a_window_is_checked():
    assert run("dsgd").info["scenario"]["network"]["transport"] == "cubic"
    with pytest.raises(InputError, match=r"network\.window: is at least 4KiB"):
        run("dsgd", network={"window": 64})


def test_the_model_stays_close_to_the_times_that_linux_took():
    times = [(s, seconds) for s, seconds in tcp_check.read_times() if s.transport == "cubic"]
    errors = np.abs(
        [tcp_check.emulated(setting, 3) / seconds - 1 for setting, seconds in times[::2]]
    )
    assert np.median(errors) < 0.1 and errors.max() < 0.3
