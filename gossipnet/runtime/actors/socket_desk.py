"""Asynchronous agents whose messages cross their own sockets."""

import time
from collections.abc import Iterable, Sequence

from gossipnet.network.events.orders import ARRIVED, WELCOME, Action, Order, Parcel
from gossipnet.network.frames import HEADER_BYTES
from gossipnet.problems.base import Plain
from gossipnet.runtime.actors.mailbox import PostOffice
from gossipnet.runtime.events.desk import Desk
from gossipnet.runtime.events.letters import Letter, Stationery
from gossipnet.runtime.oracle import RunContext


def seconds_until(order: Order, origin: float | None) -> float:
    """Under real-time pacing, until the order's events are due."""
    return 0.0 if origin is None or not order.events else origin + order.events[-1][0] - time.time()


class SocketDesk(Desk):
    def __init__(
        self, context: RunContext, agents: range, saved: Iterable[Plain | None], office: PostOffice
    ) -> None:
        super().__init__(context, agents, saved)
        self._office = office

    def deliver(self, to: list[int], sequence: int, letter: Letter, stationery: Stationery) -> None:
        frame = stationery.frame(sequence, letter)
        for receiver in to:
            self._office.sender_to(receiver)(frame)

    async def obey(self, order: Order) -> list[Action]:
        """The frames that an order needs were sent for an earlier one."""
        parcels = [(e[4], e[1], e[2], e[6]) for e in order.events if e[3] in (ARRIVED, WELCOME)]
        if parcels or order.discarded:
            await self.collect([*parcels, *order.discarded])
        return self.handle(order)

    async def collect(self, parcels: Sequence[Parcel]) -> None:
        """From the sockets into the inboxes, where a snapshot finds them."""
        for receiver, sender, sequence, form in parcels:
            node = self._by_id.get(receiver)
            if node is None or (sender, sequence) in node.inbox:
                continue
            stationery, mailbox = self.stationery_of(sender, form), self._office.mailboxes[receiver]
            header = stationery.header(sender, sequence, form)
            size = HEADER_BYTES + stationery.size_of(form)
            frame = mailbox.take(header, size) or await mailbox.wait_for(header, size)
            node.inbox[sender, sequence] = stationery.read(sender, form, frame)
