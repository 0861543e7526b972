"""The load on the network's own links, uplinks and downlinks, by name."""

import pandas as pd

from gossipnet.agent import Array
from gossipnet.analysis.comparison import Comparison
from gossipnet.analysis.repricing import Replays
from gossipnet.network.load import Load, load_of

_COLUMNS = ["source", "target", "network_bytes", "line_bandwidth_bps"]


class Loads:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self.replays = comparison, Replays()
        self._links = comparison.table("links", _COLUMNS)
        self._rows = self._links.groupby("run").indices
        self.runs = [run for run in comparison.records if run.run in self._rows]
        """Those that ended, and sent anything."""
        self._seconds = comparison.metrics.groupby("run")["emulated_s"].max()

    def of(self, run: str) -> Load:
        replay = self.replays.of(self._comparison.origins[run])
        links = {key: self._links[key].to_numpy()[self._rows[run]] for key in _COLUMNS}
        return load_of(replay.topology, replay.network, links)

    def busy_percent(self, run: str, load: Load) -> Array:
        """An asynchronous run's bytes include some that it ended before sending."""
        return (100 * load.busy_seconds / (self._seconds[run] or 1)).clip(max=100)


def physical_links(comparison: Comparison) -> pd.DataFrame:
    loads, parts = Loads(comparison), []
    for run in loads.runs:
        load = loads.of(run.run)
        columns = {
            "algorithm": run.algorithm,
            "trial": run.trial,
            "kind": load.kinds,
            "source": load.sources,
            "target": load.targets,
            "bandwidth_bps": load.rates,
            "pairs": load.pairs,
            "network_bytes": load.bytes,
            "busy_percent": loads.busy_percent(run.run, load),
        }
        parts.append(pd.DataFrame(columns | comparison.points[run.point] | {"run": run.run}))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
