"""A lab tuned for timing, with servers to measure against. Every way to run a chain shares one."""

import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path

from nfp_analyzer.fields import Protocol
from nfp_analyzer.plan import Host, Plan
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench import services, signatures
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.bench.timing import timing_lab
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import lifetime, scratch_folder
from sfc_nfp.lab.namespace import LabError, Namespace, require

Progress = Callable[[str], None]

HOST = Host(shared_cores=True)
"""Kernel functions run on the switch's core, and all the others share what is left."""

TIMEOUT = 10
_SO_RCVBUFFORCE = 33
_BUFFER_BYTES = 1 << 28


class Rig:
    """Made by `rig`. Follow `use` with any measurement."""

    def __init__(self, lab: Lab, stack: ExitStack) -> None:
        self.lab = lab
        self.cores = ",".join(map(str, lab.vswitch.other_cores))
        self.target = str(lab.target())
        self.has_ids = False
        # A connection stays with whoever holds its state, so none is reused after `use`.
        self.source_ports = cycle(services.SOURCE_PORTS)
        self.tcp_sids, self.udp_sids = cycle(signatures.TCP_SIDS), cycle(signatures.UDP_SIDS)
        [self.echo_port] = services.open_ports(lab, Protocol.UDP, 1)
        [self.stream_port] = services.open_ports(lab, Protocol.TCP, 1)
        self._listener = stack.enter_context(lab.server.namespace.socket())
        self._listener.bind(("", self.stream_port))
        self._listener.listen()
        self._listener.settimeout(TIMEOUT)
        echo = ("--port", str(self.echo_port), "--buffer-size", str(_BUFFER_BYTES))
        self.serve(self.echo_port, "sockperf", "server", *echo)

    def use(self, chain: Chain) -> Plan:
        """Program the switch with a variant of the lab's chain."""
        functions = (each for each in chain.policy.functions if not each.native)
        self.target = self.target_of(chain)
        self.has_ids = any(self.lab.functions[f.name].ids for f in functions if not f.native)
        return self.lab.apply(chain, host=HOST).plan

    def target_of(self, chain: Chain) -> str:
        return str(self.lab.target() if chain.policy.functions else self.lab.server.address())

    def serve(self, port: int, *command: str) -> None:
        """Start a program on the server, and wait until it has opened its port."""
        server = self.lab.server.namespace
        log = self.lab.vswitch.folder / f"{command[0]}-server.log"
        daemon = server.spawn(*self.pinned(*command), log=log, name=command[0])
        daemon.wait_until(lambda: _listens(server, port, daemon.process.pid))

    def pinned(self, program: str, *arguments: str) -> tuple[str, ...]:
        return ("taskset", "--cpu-list", self.cores, require(program), *arguments)

    def datagrams(self) -> socket.socket:
        """A client's socket to the echo server, with room for a whole run's replies."""
        client = self.lab.client.namespace.socket(kind=socket.SOCK_DGRAM)
        client.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        client.bind(("", next(self.source_ports)))
        client.connect((self.target, self.echo_port))
        return client

    @contextmanager
    def stream(self) -> Iterator[tuple[socket.socket, socket.socket]]:
        """The client's and the server's end of a new TCP connection."""
        with self.lab.client.namespace.socket() as client:
            client.settimeout(TIMEOUT)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.bind(("", next(self.source_ports)))
            try:
                client.connect((self.target, self.stream_port))
                server, _ = self._listener.accept()
            except OSError as error:
                raise self.failure(f"no TCP connection to port {self.stream_port}") from error
            with server:
                server.settimeout(TIMEOUT)
                yield client, server

    def coverage(self, delivered: Iterable[int]) -> Coverage:
        """Of the signatures delivered since the last call. Nothing counts without an IDS."""
        ports = (self.echo_port, self.stream_port)
        found = signatures.count_matches(self.lab, delivered if self.has_ids else (), ports)
        self.lab.clear_alerts()
        return found

    def failure(self, what: str) -> LabError:
        """The error for traffic that did not pass, unless a dead program explains it."""
        self.lab.check()
        return LabError(f"measuring failed: {what}")


@contextmanager
def rig(make_chain: Callable[[Path], Chain], progress: Progress) -> Iterator[Rig]:
    """`make_chain` gets a folder for its files."""
    with lifetime() as stack:
        folder = stack.enter_context(scratch_folder())
        chain = signatures.add_rules(make_chain(folder), folder)
        yield Rig(stack.enter_context(timing_lab(chain, progress)), stack)


def _listens(namespace: Namespace, port: int, process: int) -> bool:
    return f"pid={process}," in namespace.run("ss", "-Hltunp", f"sport = :{port}")
