"""A snapshot that is too large to hold, as a file with a frame for each agent."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from gossipnet import packing
from gossipnet.problems.spread import mean_of
from gossipnet.store import files


class StateFile:
    def __init__(self, path: Path, nbytes: int, agents: int) -> None:
        self.path, self.nbytes, self.agents = path, nbytes, agents

    @classmethod
    def write(cls, path: Path, snapshot: Iterable[Any], durable: bool) -> "StateFile":
        agents = 0
        with packing.replacing(path, durable) as file:
            for saved in snapshot:
                file.writelines(files.frame(*packing.pieces(saved)))
                agents += 1
                del saved  # Before the next one comes.
        return cls(path, path.stat().st_size, agents)

    def __iter__(self) -> Iterator[Any]:
        return map(packing.loads, files.read_frames(self.path, self.nbytes))

    def write_models(self, file: IO[bytes], outputs: list[str], left_out: list[int]) -> None:
        """What numpy's savez would write of `models_of`."""
        first = next(iter(self))
        server = first.get("server")
        kinds = {
            name: (np.shape(value), np.result_type(value))
            for name, value in first["state"].items()
            if name in ("x", *outputs)
        }
        served = server and server["state"]["x"].copy()
        del first, server

        with zipfile.ZipFile(file, "w") as archive:

            def written(name: str) -> Iterator[Any]:
                shape, dtype = kinds[name]
                header = {
                    "descr": dtype.str,
                    "fortran_order": False,
                    "shape": (self.agents, *shape[1:]),
                }
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.lib.format.write_array_header_2_0(entry, header)
                    for saved in self:
                        row = served if name == "x" and served is not None else saved["state"][name]
                        row = row.flatten()
                        del saved  # It holds the optimizer's state too.
                        entry.write(row.data)
                        yield row

            for name in kinds:
                mean = mean_of(written(name), left_out)
                if name == "x":
                    with archive.open("mean.npy", "w", force_zip64=True) as entry:
                        np.lib.format.write_array(entry, mean)
