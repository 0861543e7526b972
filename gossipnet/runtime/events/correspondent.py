"""What an asynchronous agent and a server both do: send, receive, draw, and keep a state."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gossipnet import draws
from gossipnet.agent import Array, Compressed, State
from gossipnet.asynchronous import Message, exact
from gossipnet.problems.base import Plain
from gossipnet.runtime import messages
from gossipnet.runtime import state as states
from gossipnet.runtime.events.letters import STATISTICS, Stationery
from gossipnet.runtime.events.office import Office
from gossipnet.runtime.oracle import RunContext


class Correspondent:
    _state: State

    def __init__(self, context: RunContext, id: int, office: Office) -> None:
        self.id, self.n, self.server = id, context.setting.n, context.setting.n
        self.round, self.time = 0, 0.0
        self.inbox: dict[tuple[int, int], Message] = {}
        """The messages that are on their way to it, by sender and sequence."""
        self._context, self._office, self._owner = context, office, np.array([id])
        self._algorithm: Any = context.algorithm
        self._sequence = self._draws = 0
        self._is_computing = False
        """True within `compute`."""
        self._last_values: dict[str, dict[int, Array]] = {}
        """For an attack to look at: what it and its honest neighbours last sent, by name."""
        office.enrol(id, self)

    def _addressees(self) -> Any:
        raise NotImplementedError

    def _saved_post(self) -> Plain:
        return {
            "counts": [self._sequence, self._draws],
            "inbox": [[sequence, vars(own)] for (_, sequence), own in self.inbox.items()],
            "last_values": {name: dict(own) for name, own in self._last_values.items()},
        }

    def _restore_post(self, saved: Plain) -> None:
        self._sequence, self._draws = saved["counts"]
        self.inbox = {(own["sender"], at): Message(**own) for at, own in saved["inbox"]}
        self._last_values = {name: dict(own) for name, own in saved["last_values"].items()}

    def _keep(self, state: State | None) -> None:
        """What a handler has returned. The built-in methods need no watching."""
        if state is not None:
            self._state = state
        if not self._context.lends_arrays:
            states.check(self._state, self._context.x0(1).shape, may_nest=True)
            states.freeze(self._state)

    def _draw(self, purpose: str, owners: Array, width: int, kind: Any = draws.uniform) -> Array:
        self._draws += 1
        return kind(self._context.streams[purpose], owners, self._draws, width)

    def uniform(self, width: int = 1) -> Array:
        return self._draw("own", self._owner, width)

    def normal(self, width: int = 1) -> Array:
        return self._draw("own", self._owner, width, draws.normal)

    def _codec_draws(self, width: int) -> Array:
        return self._draw("codec", self._owner, width)

    def compress(self, value: Array) -> Compressed:
        rows = messages.as_rows(value, 1, self._context.problem.x0.dtype)
        return messages.compress(rows, self._office.stationery(self.id).codec, self._codec_draws)

    def send(self, to: int | Sequence[int] | Array, topic: str = "", /, **values: Any) -> None:
        if self._is_computing:
            raise TypeError(
                "send() belongs in `computed`: `compute` runs before its time has passed"
            )
        receivers = [to] if type(to) is int else np.ravel(to).tolist()  # type: ignore[arg-type]
        allowed = self._addressees()
        for receiver in receivers:
            if type(receiver) is not int or receiver not in allowed:
                known = ", ".join(map(str, sorted(allowed))) or "nobody"
                raise ValueError(f"send() can reach {known:.80}, not {receiver!r:.40}")
        if len(receivers) > 1 and len(set(receivers)) < len(receivers):
            raise ValueError(f"send() takes distinct receivers, not {receivers!r:.80}")
        stationery = self._office.stationery(self.id)
        self._post(receivers, stationery, topic, values, receivers == [self.server])

    def _statistics_to_send(self) -> Array:
        raise NotImplementedError

    def _post(
        self, to: list[int], stationery: Stationery, topic: str, values: Plain, as_model: bool
    ) -> None:
        office = self._office
        if as_model and values and self._context.problem.statistics0.size:
            values[STATISTICS] = exact(self._statistics_to_send())
        letter = stationery.write(self.id, topic, values, self._codec_draws)
        self._sequence += 1
        office.deliver(to, self._sequence, letter, stationery)
        for receiver in to:
            office.actions.send(self.id, self._sequence, receiver, letter.payload, letter.form)
        if self._context.forger:
            self._remember(letter.message)

    def _open(self, sender: int, sequence: int) -> Message:
        message = self.inbox.pop((sender, sequence))
        if (forger := self._context.forger) is None:
            return message
        if not forger.lies[sender]:
            self._remember(message)
            return message
        forged = Message(**vars(message))
        for position, (name, key, sent) in enumerate(_arrays_of(message)):
            known = dict(self._last_values.get(key, {}))
            own = known.pop(self.id, None) if self.id < self.n else None
            senders, values = np.array([*known, sender]), np.vstack([*known.values(), sent])
            weights = np.full(len(senders), 1 / (len(senders) + 1))
            moment = self.round, sender, sequence, position
            own = None if own is None else own[0]
            received = forger.forged(self.id, own, senders, values, weights, moment)[-1:]
            received.setflags(write=False)
            setattr(forged, name, received)
        return forged

    def _remember(self, message: Message) -> None:
        if self.id in self._office.victims and not message.sender == self.id == self.n:
            for _, key, value in _arrays_of(message):
                self._last_values.setdefault(key, {})[message.sender] = value


def _arrays_of(message: Message) -> list[tuple[str, str, Array]]:
    """Each one's name, what it has in common with its like in other messages, and itself."""
    return [
        (name, f"{message.topic} {name} {value.shape[1]}", value)
        for name, value in vars(message).items()
        if isinstance(value, np.ndarray) and name != STATISTICS
    ]
