"""OpenVPN, on those of the function's options that shape its connection, addresses and routes.

Scripts, plug-ins and keys are left out: both ends of the tunnel use the lab's throwaway key.
"""

from collections.abc import Iterator
from functools import cached_property
from ipaddress import ip_network

from nfp_analyzer.formats.openvpn.syntax import Option, parse
from nfp_analyzer.formats.reach import is_address
from sfc_nfp.lab.namespace import Daemon, LabError
from sfc_nfp.lab.network import End
from sfc_nfp.lab.programs.program import CERTIFICATE, INSIDE, KEY, Program, endpoints_of

DEVICE = "tun0"
PEER_POOL = ip_network("10.8.0.0/24")
"""From which the far end gives a function that is a client its address."""

# fmt: off
_KEPT = frozenset({
    "proto", "port", "lport", "rport", "local", "nobind", "remote", "float", "topology", "mode",
    "server", "server-ipv6", "ifconfig", "ifconfig-ipv6", "ifconfig-pool", "ifconfig-ipv6-pool",
    "route", "route-ipv6", "route-gateway", "push", "client-to-client", "client", "pull",
    "route-nopull", "tun-mtu", "mssfix", "keepalive",
})
# fmt: on
_BOTH_ENDS = (
    *(f"dev {DEVICE}", "disable-dco", "verb 3", "script-security 0", f"tmp-dir {INSIDE}"),
    *(f"ca {CERTIFICATE}", f"cert {CERTIFICATE}", f"key {KEY}", "connect-retry 1 1"),
)
_TLS_SERVER, _TLS_CLIENT = ("tls-server", "dh none"), ("tls-client",)
_POWERS = ("--cap-add", "CAP_NET_ADMIN", "--dev-bind", "/dev/net/tun", "/dev/net/tun")
_UP = "Initialization Sequence Completed"
_WAITING = (_UP, "link remote", "Listening for incoming TCP", "Attempting to establish TCP")
_PULLS = {"client", "pull"}
_CONNECT = 30


class OpenVpn(Program):
    def connect(self, end: End) -> Daemon:
        """Run the tunnel's far end there, once a chain is applied, and wait until the tunnel is up.

        Take the lab's server if the function has a `remote`, and else the lab's client.
        """
        (self.folder / "peer.conf").write_text("\n".join((*_BOTH_ENDS, *self._peer(), "")))
        peer = self._spawn(end.namespace, _POWERS, "openvpn", "--config", "peer.conf")
        peer.wait_until(lambda: _UP in peer.output() and _UP in self.daemon.output(), _CONNECT)
        return peer

    @cached_property
    def _options(self) -> dict[str, list[Option]]:
        """Of several `<connection>` profiles, the first."""
        found: dict[str, list[Option]] = {}
        for option in sorted(parse(self.files), key=lambda each: each.profile):
            if option.profile <= 1:
                found.setdefault(option.name, []).append(option)
        return found

    def _start(self) -> Daemon:
        options = self._options
        for each in (*options.get("dev", ()), *options.get("dev-type", ())):
            if each.arguments and each.arguments[0].startswith("tap"):
                raise LabError("the lab runs OpenVPN only with a tun device", each.origin)
        kept = sorted(
            (each for name in _KEPT & options.keys() for each in options[name]),
            key=lambda each: (each.profile, each.origin),
        )
        role = _TLS_CLIENT if "remote" in options else _TLS_SERVER
        lines = (*_BOTH_ENDS, *role, *map(_line, kept), "")
        (self.folder / "openvpn.conf").write_text("\n".join(lines))
        # The lab's routers otherwise send everything from side to side.
        networks = {each.address for each in endpoints_of(self.function, "network")}
        if options.keys() & _PULLS:
            networks.add(str(PEER_POOL))
        for network in sorted(networks):
            rule = f"rule add to {network} lookup main priority 10"
            self.namespace.ip([rule], 6 if ":" in network else 4)
        return self._spawn(self.namespace, _POWERS, "openvpn", "--config", "openvpn.conf")

    def _is_ready(self) -> bool:
        return any(each in self.daemon.output() for each in _WAITING)

    def _peer(self) -> Iterator[str]:
        options = self._options
        dials = "remote" in options
        found = endpoints_of(self.function, "upstream" if dials else "listener")
        if not found or not found[0].ports:
            raise LabError("the tunnel has no fixed port to connect to", self.function.origin)
        address, protocol, port = found[0].address, found[0].protocol, found[0].ports[0]
        if dials:
            yield from (*_TLS_SERVER, f"lport {port}", f"local {address}" * is_address(address))
        else:
            if not is_address(address) or address == "0.0.0.0":
                address = str(self.function.sides.ingress[0].addresses[0].ip)
            yield from (*_TLS_CLIENT, "nobind", f"remote {address} {port}")
        yield "proto " + ("udp" if protocol == "udp" else "tcp-server" if dials else "tcp-client")
        if options.keys() & _PULLS:
            yield from (
                "topology subnet",
                f"server {PEER_POOL.network_address} {PEER_POOL.netmask}",
            )
        elif options.keys() & {"server", "mode"}:
            yield "pull"
        elif "ifconfig" in options:
            near, far = options["ifconfig"][-1].arguments[:2]
            if far.startswith("255."):
                raise LabError(
                    "the lab needs the far end's address", options["ifconfig"][-1].origin
                )
            yield _line(options["ifconfig"][-1]._replace(arguments=(far, near)))


def _line(option: Option) -> str:
    quoted = (each.replace("\\", "\\\\").replace('"', '\\"') for each in option.arguments)
    return " ".join((option.name, *(f'"{each}"' for each in quoted)))
