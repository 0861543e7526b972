"""The implementation of `AsyncAgent`."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array, Sample
from gossipnet.asynchronous import LostMessage
from gossipnet.kernels import read_only
from gossipnet.network.events.orders import ALARM, ARRIVED, COMPUTED, GREET, LOST, START, Event
from gossipnet.problems.base import Plain
from gossipnet.runtime import state as states
from gossipnet.runtime.events.correspondent import Correspondent
from gossipnet.runtime.events.letters import STATISTICS, parsed
from gossipnet.runtime.events.office import Office
from gossipnet.runtime.events.server import ServerNode
from gossipnet.runtime.keeper import Keeper
from gossipnet.runtime.mixing import mean_of_rows
from gossipnet.runtime.oracle import RunContext


class Node(Correspondent, Keeper):
    def __init__(self, context: RunContext, id: int, office: Office) -> None:
        Keeper.__init__(self, context, range(id, id + 1))
        Correspondent.__init__(self, context, id, office)
        batch_size = context.algorithm.batch_size
        self._set_batch_sizes(np.array([-1 if batch_size == "full" else batch_size]))
        self.may_lose = context.routes.faults.can_lose or context.routes.faults.can_pause
        self._state.x = self.x0
        self._result: Any = None
        """Of the computation that is under way."""
        self._computations = 0
        self._alarm = 0
        """The sequence of the one that is set."""
        self._welcomes: list[Any] = []
        if context.has_server and id == 0:
            self._host = ServerNode(context, office)

    def snapshot(self) -> Plain:
        own = self._saved_post() | {
            "result": self._result,
            "timers": [self._computations, self._alarm],
            "recorded": dict(self._recorded),
        }
        return super().snapshot() | {"node": own}

    def restore(self, saved: Plain) -> None:
        super().restore(saved)
        self._restore_post(own := saved["node"])
        self._result = tuple(own["result"]) if isinstance(own["result"], list) else own["result"]
        self._computations, self._alarm = own["timers"]
        self._recorded = dict(own["recorded"])

    def _check_state(self) -> None:
        states.check(self._state, self._shape, may_nest=True)

    def react(self, event: Event, round: int) -> None:
        self.time, origin, sequence, kind, _, receiver, form, stamp = event
        self.round, algorithm, state = round, self._algorithm, self._state
        if kind == ARRIVED:
            self._keep(algorithm.received(self, state, self._open(origin, sequence)))
        elif kind == COMPUTED:
            result, self._result = self._result, None
            self._keep(algorithm.computed(self, state, result))
        elif kind == ALARM:
            if sequence != self._alarm:
                return
            self._alarm = 0
            self._keep(algorithm.alarm(self, state))
        elif kind == LOST:
            self._keep(algorithm.lost(self, state, LostMessage(origin, receiver, parsed(form)[0])))
        elif kind == START:
            self._start()
        elif kind == GREET:
            self._post([receiver], self._office.for_models, "$welcome", {"x": state.x}, True)
            return
        else:
            self._take_welcome(origin, sequence, stamp)
            return
        if self._result is None:
            self._compute()

    def _take_welcome(self, sender: int, sequence: int, expected: int) -> None:
        """All of them come in one order."""
        self._welcomes.append(vars(self.inbox.pop((sender, sequence))))
        if len(self._welcomes) < expected:
            return
        welcomes, rows, self._welcomes = self._welcomes, np.arange(expected), []
        self._state.x = read_only(mean_of_rows([own["x"] for own in welcomes], rows))
        if self._learner and STATISTICS in welcomes[0]:
            statistics = mean_of_rows([own[STATISTICS] for own in welcomes], rows)
            self._learner.set_statistics(statistics[0], np.ones(1, bool))

    def _start(self) -> None:
        x0, self.x0 = self.x0, self._model(self._state.x)
        self._result, self._alarm = None, 0
        started = self._algorithm.start(self)
        self.x0 = x0
        states.check(started, self._shape, may_nest=True)
        self._keep(started)

    def _compute(self) -> None:
        # Computation k takes the samples of round k, so that one agent steps as it would in rounds.
        self._next_sample, self._spent = (self._computations + 1) << 32, 0
        is_watched = not self._context.lends_arrays
        before = states.to_plain(self._state)["state"] if is_watched else None
        self._is_computing = True
        result = self._algorithm.compute(self, self._state)
        self._is_computing = False
        if before is not None:
            states.require_unchanged(before, self._state)
            result = _kept(result, self._spent)
        if result is not None:
            self._result = result
            self._computations += 1
            self._sequence += 1
            self._office.actions.compute(self.id, self._sequence, int(self._spent))

    def _charge(self, sample: Sample, times: Any) -> None:
        if not self._is_computing:
            raise TypeError("gradient() and descend() take time, and so belong in `compute`")
        super()._charge(sample, times)

    def _statistics_to_send(self) -> Array:
        return self._statistics()

    def _addressees(self) -> Any:
        return self._office.contacts(self.id).addressees

    @property
    def neighbors(self) -> list[int]:
        return list(self._office.contacts(self.id).neighbors)

    @property
    def weights(self) -> dict[int, float]:
        return dict(self._office.contacts(self.id).weights)

    def random(self) -> float:
        self._draws += 1
        return draws.single(self._context.streams["own"], self.id, self._draws)

    def random_neighbor(self) -> int | None:
        neighbors = self._office.contacts(self.id).neighbors
        return neighbors[int(self.random() * len(neighbors))] if neighbors else None

    @cached_property
    def batch_time(self) -> float:
        return float(self.compute_time[0, 0]) * self._usual_cost

    @cached_property
    def latency(self) -> float:
        return float(self._office.latencies[self.id])

    @property
    def has_alarm(self) -> bool:
        return self._alarm > 0

    def set_alarm(self, seconds: float) -> None:
        if not 0 <= seconds < math.inf:
            raise ValueError(
                f"set_alarm() takes a number of seconds from 0 on, not {seconds!r:.40}"
            )
        self._alarm = self._sequence = self._sequence + 1
        seconds = seconds if type(seconds) is float else np.asarray(seconds, float).item()
        self._office.actions.set_alarm(self.id, self._sequence, seconds)


def _kept(result: Any, samples: int) -> Any:
    """A result as it would come back from a checkpoint."""
    if result is None and samples:
        raise TypeError("`compute` took a gradient but gave None, which means that it did nothing")
    if isinstance(result, tuple):
        if any(isinstance(item, tuple) for item in result):
            raise TypeError("`compute` gives a flat tuple, without others in it")
        return tuple(_kept(item, 0) for item in result)
    if isinstance(result, np.ndarray):
        result.setflags(write=False)
    elif isinstance(result, np.generic):
        return result.item()
    elif not isinstance(result, int | float | None):
        raise TypeError(
            f"`compute` gives an array, a number or a tuple of them, not {result!r:.60}"
        )
    return result
