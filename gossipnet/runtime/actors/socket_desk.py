"""Asynchronous agents whose messages cross their own sockets."""

import asyncio
import time
from collections.abc import Iterable, Sequence

from gossipnet.network.events.orders import ARRIVED, WELCOME, Minutes, Order, Parcel
from gossipnet.network.frames import HEADER_BYTES
from gossipnet.problems.base import Plain
from gossipnet.runtime.actors.mailbox import PostOffice
from gossipnet.runtime.events.desk import Desk
from gossipnet.runtime.events.letters import Letter, Stationery
from gossipnet.runtime.oracle import RunContext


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

    async def obey(self, order: Order, origin: float | None, minutes: Minutes | None) -> None:
        """The frames that an event needs were sent for an earlier order, or within this process."""
        for place, event in enumerate(order.events):
            due, sender, sequence, kind, agent, _, form, _ = event
            if agent not in self._by_id:
                continue
            if origin is not None and (early := origin + due - time.time()) > 0:
                await asyncio.sleep(early)
            if kind in (ARRIVED, WELCOME):
                await self.collect([(agent, sender, sequence, form)])
            if minutes:
                minutes.place = place
            self.handle(order.round, (event,))
        await self.collect(order.discarded)
        self.finish(order)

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
