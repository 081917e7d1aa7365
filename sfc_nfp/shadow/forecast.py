"""What the plan would have done with a packet that enters one function."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from nfp_analyzer import traffic
from nfp_analyzer.fields import TCP_FLAG, Direction, Field, Protocol, State
from nfp_analyzer.function import Mode
from nfp_analyzer.match import Packet, one_of
from nfp_analyzer.passage import Owner, Passage, Post, fits_any, neighbour
from nfp_analyzer.plan import Move, Plan
from nfp_analyzer.policing import policers
from nfp_analyzer.routing import broadcasts
from sfc_nfp.openflow.router import LEARNED_LIMIT
from sfc_nfp.shadow.connections import ENDS, Connection, Connections, ends
from sfc_nfp.shadow.frames import Frame

_TRACKED = (Protocol.TCP, Protocol.UDP)


class Forecast(NamedTuple):
    move: Move | None
    """None: the packet visits the function, so nothing can differ."""
    packet: Packet
    """With the state that it has."""
    leaving: Packet | None = None
    """None: it is dropped."""
    free: frozenset[str] = frozenset()
    """The fields that may have any value as it leaves."""
    firm: bool = True
    """The verdict would be the same if its connection were older than the tap."""
    opens: Passage | None = None
    """If it is the first of a connection."""
    sure: bool = True
    """Its connection is not older than the tap."""


class Forecaster(Post):
    """It knows only what the tap has shown, so where that leaves a doubt there is no forecast."""

    def __init__(self, plan: Plan, name: str, mtu: int, timeouts: Mapping[str, int]) -> None:
        super().__init__(plan, name)
        self._mtu, self._timeouts = mtu, timeouts
        self._stateful = bool(self._offload and self._offload.stateful)
        self._special += traffic.addressed(broadcasts(self.function), source=False)
        self._translated = tuple(
            {Field.FAMILY: one_of(family), family.destination: (each.addresses,)}
            for family, each in (self._offload.translations if self._offload else ())
            if each.source and each.addresses
        )
        """Packets for an address that its NAT gives. Only the function knows where they go."""
        limits = policers(self._offload).values() if self._offload else ()
        self._limited = [entry.match for entries in limits for entry in entries]
        self._writes = {
            (hop.direction, branch.function): branch.writes
            for hop in plan.hops
            for branch in hop.branches
        }
        self._heard: OrderedDict[object, None] = OrderedDict()
        """The neighbours that the function has sent to, and the MACs that it has sent from."""
        self._macs = {
            (direction, bytes.fromhex(each.mac.replace(":", "")))
            for direction in Direction
            for each in self.function.sides.entering(direction)
            if each.mac
        }
        self.restart(0)

    def restart(self, now: float) -> None:
        """Packets have gone by unseen."""
        self._connections = Connections(self._timeouts, now)

    def entering(self, frame: Frame, now: float) -> Forecast | None:
        packet = frame.packet
        self._learned.clear()
        connection = self._connection(packet, now)
        valid = connection is not None and connection.follow(frame)
        passage = self._dispatched(packet)
        if passage and passage.move is None:
            return Forecast(None, packet)
        if not frame.plain or fits_any(self._limited, packet):
            return None
        if self._left_to_function(frame, offloaded=passage is None):
            return Forecast(None, packet)
        if passage:
            writes = self._writes.get((Direction(packet[Field.DIRECTION]), self.function.name))
            free = writes if writes and passage.move is Move.JOIN else frozenset()
            return Forecast(passage.move, packet, self._forwarded(packet), free)
        if not self._stateful:
            return self._first(packet, sure=True)
        if packet[Field.NW_PROTO] not in _TRACKED:
            return None
        if connection and not (connection.closing and _is_syn(packet)):
            return self._later(packet, connection) if valid else None
        if Field.TCP_FLAGS in packet:
            return self._first(packet, sure=True) if _is_syn(packet) else None
        return self._first(packet, sure=self._connections.complete(now))

    def left(
        self, entered: Frame | None, forecast: Forecast | None, left: Frame, now: float
    ) -> None:
        """Without a forecast, the packet's connection is one to keep out of."""
        packet = left.packet
        if self.function.mode is Mode.ROUTED:
            for each in (neighbour(packet), (1 - packet[Field.DIRECTION], left.from_mac)):
                self._heard[each] = None
                self._heard.move_to_end(each)
            while len(self._heard) > LEARNED_LIMIT:
                self._heard.popitem(last=False)
        if not self._stateful or packet[Field.NW_PROTO] not in _TRACKED:
            return
        entered, first = entered or left, forecast and forecast.opens
        known = self._connection(entered.packet, now)
        if known and not (first and known.closing):
            return
        if first and first.cause:
            changed = ends(entered.packet) != ends(packet)
            first = first._replace(dropped=False, owner=Owner.FUNCTION if changed else first.owner)
        first = None if first and first.dropped else first
        self._connections.add(entered, left, first, bool(forecast and forecast.sure), now)

    def _connection(self, packet: Packet, now: float) -> Connection | None:
        tracked = self._stateful and packet[Field.NW_PROTO] in _TRACKED
        return self._connections.find(packet, now) if tracked else None

    def _knows(self, packet: Packet) -> bool:
        known = neighbour(packet) in self._heard or super()._knows(packet)
        return known and not fits_any(self._translated, packet)

    def _left_to_function(self, frame: Frame, offloaded: bool) -> bool:
        """By what the switch can see of a frame, and the plan's sets cannot."""
        oversize = frame.length > self._mtu
        if self.function.mode is not Mode.ROUTED:
            return offloaded and (oversize or Field.VLAN in frame.packet)
        mac = frame.packet[Field.DIRECTION], frame.to_mac
        addressed = mac in self._macs or mac in self._heard
        unknown = not (offloaded or self._knows(frame.packet))
        return oversize or unknown or not addressed or fits_any(self._special, frame.packet)

    def _forwarded(self, packet: Packet) -> Packet:
        return {**packet, Field.NW_TTL: packet[Field.NW_TTL] - (self.function.mode is Mode.ROUTED)}

    def _first(self, packet: Packet, sure: bool) -> Forecast:
        passage, judged = self.first(packet)
        if passage.cause:
            return Forecast(None, packet, opens=passage, sure=sure)
        translates = bool(self._offload and self._offload.translations)
        # Netfilter may also move the port of a connection that no rule translates.
        free = frozenset[str]({Field.TP_SRC} if translates else ())
        leaving = None if passage.dropped else self._forwarded(judged)
        firm = sure or self._same_if_established(packet, passage)
        return Forecast(passage.move, packet, leaving, free, firm, passage, sure)

    def _later(self, packet: Packet, connection: Connection) -> Forecast | None:
        if connection.first is None:
            return None
        state = State.ESTABLISHED if connection.answered else State.NEW
        packet = {**packet, Field.CT_STATE: state}
        leaving = {**packet, **connection.leaving[packet[Field.DIRECTION] != connection.direction]}
        passage = self.later(packet, leaving, connection.first)
        if passage.cause:
            return Forecast(None, packet)
        firm = connection.sure or connection.answered or self._same_if_established(packet, passage)
        expected = None if passage.dropped else self._forwarded(leaving)
        return Forecast(passage.move, packet, expected, firm=firm, sure=connection.sure)

    def _same_if_established(self, packet: Packet, passage: Passage) -> bool:
        later = {**packet, Field.CT_STATE: State.ESTABLISHED}
        judged = self._switch_rules.judge(later, later)
        return not judged.undecided and judged.dropped == passage.dropped


def doubted(forecast: Forecast) -> frozenset[str]:
    """The fields that would be translated otherwise if its connection were older than the tap."""
    return frozenset() if forecast.sure else frozenset(ENDS)


def _is_syn(packet: Packet) -> bool:
    return packet.get(Field.TCP_FLAGS, 0) & 0x3F == TCP_FLAG["syn"]
