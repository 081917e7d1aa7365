"""Steady traffic from an edge's client to its server, which tells steered from bypassed."""

import selectors
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle

from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.lab.openstack.edge import DENIED_PORT, SERVER, TRANSLATED, Edge

INTERVAL = 0.002
_SO_RCVBUFFORCE = 33
_IN_FLIGHT = 1.0


@dataclass(slots=True)
class Datagram:
    port: int
    sent: float
    arrived: float | None = None
    translated: bool = False

    @property
    def bypassed(self) -> bool:
        """It got past the NAT or the firewall."""
        return self.arrived is not None and (self.port == DENIED_PORT or not self.translated)

    @property
    def lost(self) -> bool:
        return self.arrived is None and self.port != DENIED_PORT


class Stream:
    """Made by `stream`. Times are those of `time.monotonic`."""

    def __init__(self, ports: Sequence[int]) -> None:
        self.ports = ports
        self.datagrams: list[Datagram] = []

    def since(self, start: float) -> list[Datagram]:
        """Those sent from then until now, once they have had time to arrive."""
        sent = [each for each in self.datagrams[:] if each.sent >= start]
        time.sleep(_IN_FLIGHT)
        return sent

    def wait_steered(self, start: float, timeout: float = 240) -> float:
        """When every port's traffic first took the chain after `start`, with no later bypass."""

        def steered() -> float | None:
            first: dict[int, float] = {}
            for each in self.datagrams[:]:
                if each.sent < start or each.arrived is None:
                    continue
                if each.port == DENIED_PORT:
                    first.clear()
                elif each.bypassed:
                    first.pop(each.port, None)
                else:
                    first.setdefault(each.port, each.arrived)
            if set(first) != set(self.ports) - {DENIED_PORT}:
                return None
            # The last of them must have held for a whole turn of the ports, and more.
            latest = max(first.values())
            return latest if time.monotonic() > latest + _IN_FLIGHT / 2 else None

        return eventually(steered, "traffic to take the chain", timeout)

    def wait_direct(self) -> None:
        """Until no chain is left."""

        def direct() -> bool:
            recent = self.datagrams[-4 * len(self.ports) :]
            return {each.port for each in recent if each.bypassed} == set(self.ports)

        eventually(direct, "traffic to leave the chain")


@contextmanager
def stream(edge: Edge, ports: Sequence[int]) -> Iterator[Stream]:
    """One datagram every `INTERVAL`, to each port in turn."""
    made, done = Stream(ports), threading.Event()
    with ExitStack() as exits:
        client = exits.enter_context(edge.client.namespace.socket(kind=socket.SOCK_DGRAM))
        client.setblocking(False)
        listening = exits.enter_context(selectors.DefaultSelector())
        for port in ports:
            server = exits.enter_context(edge.server.namespace.socket(kind=socket.SOCK_DGRAM))
            server.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 24)
            server.bind((SERVER, port))
            listening.register(server, selectors.EVENT_READ, server)

        def play() -> None:
            for port in cycle(ports):
                now = time.monotonic()
                number = len(made.datagrams)
                made.datagrams.append(Datagram(port, now))
                with suppress(OSError):  # No neighbour, or no room: it counts as lost.
                    client.sendto(number.to_bytes(8), (SERVER, port))
                while (left := now + INTERVAL - time.monotonic()) > 0:
                    for key, _ in listening.select(left):
                        receive(key.data)
                if done.is_set():
                    return

        def receive(server: socket.socket) -> None:
            data, (source, _) = server.recvfrom(8)
            if (number := int.from_bytes(data)) < len(made.datagrams):
                made.datagrams[number].translated = source == TRANSLATED
                made.datagrams[number].arrived = time.monotonic()

        player = threading.Thread(target=play)
        player.start()
        exits.callback(player.join)
        exits.callback(done.set)
        yield made
