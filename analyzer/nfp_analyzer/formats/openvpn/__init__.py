"""OpenVPN: the tunnel's own connection, and the networks whose traffic it wraps.

Of its rules, only those for traffic that is routed into the tunnel have no unknown condition.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import ip_address, ip_network, summarize_address_range
from pathlib import Path

from nfp_analyzer.behaviour import Behaviour
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.openvpn.syntax import Option, parse, words
from nfp_analyzer.formats.reach import ANY, TCP, UDP, Line, Reach, is_address, parse_port
from nfp_analyzer.match import Range

_DEFAULT_PORT, _SOCKS_PORT = 1194, 1080
_MAX_PROFILES = 64
_PROTOCOL = re.compile(r"(udp|tcp)([46]?)(?:-server|-client)?")
_OWN = "it is the tunnel's own connection"
_DOUBTS = {
    **dict.fromkeys(("client", "pull"), "the addresses and routes that the server pushes"),
    **dict.fromkeys(
        ("up", "route-up", "ipchange", "client-connect", "learn-address", "plugin", "iproute"),
        "the routes that its script may add",
    ),
    **dict.fromkeys(("tls-verify", "auth-user-pass-verify", "client-disconnect"), "its script"),
    **dict.fromkeys(("redirect-private", "server-bridge"), "which traffic reaches the tunnel"),
    "config": "the included file is not here",
}
# The fewest arguments of each option that is read.
_ARGUMENTS = {
    **dict.fromkeys(("proto", "port", "lport", "rport", "local", "remote", "dev", "push"), 1),
    **dict.fromkeys(("route", "route-ipv6", "server-ipv6", "ifconfig-ipv6", "socks-proxy"), 1),
    **dict.fromkeys(("ifconfig-ipv6-pool", "topology"), 1),
    **dict.fromkeys(("server", "ifconfig", "ifconfig-pool", "http-proxy", "port-share"), 2),
    "management": 2,
}


def read(paths: Sequence[Path]) -> Behaviour:
    options, reach = parse(paths), Reach()
    if not options:
        raise InputError("it holds no option", Origin(str(paths[0])))
    for option in options:
        with _at(option):
            if len(option.arguments) < _ARGUMENTS.get(option.name, 0):
                raise ValueError("an argument is missing")
            if option.profile > _MAX_PROFILES:
                raise ValueError(f"more than the limit of {_MAX_PROFILES} connections")
    for profile in sorted({each.profile for each in options} - {0}) or [0]:
        _connection(reach, [each for each in options if each.profile in (0, profile)])
    for option in options:
        with _at(option) as line:
            _option(reach, line, option)
    if not any(each.use == "network" for each in reach.endpoints):
        first = next((each for each in options if each.name == "dev"), options[0])
        reach.widen(Line(first.origin, first.text), "the addresses that the tunnel is given")
    return reach.behaviour("openvpn", "vpn", str(paths[0]))


@contextmanager
def _at(option: Option) -> Iterator[Line]:
    try:
        yield Line(option.origin, option.text)
    except ValueError as error:
        raise InputError(f"{option.name}: {error}", option.origin) from None


def _protocol(text: str) -> tuple[str, str]:
    """The transport, and the address that stands for any of its IP version."""
    found = _PROTOCOL.fullmatch(text)
    if not found:
        raise ValueError(f"{text[:60]!r} is not udp or tcp")
    return found[1], "0.0.0.0" if found[2] == "4" else ANY


def _port(text: str) -> Range | None:
    """None for a port that the system picks or names."""
    number = 0 if re.fullmatch(r"[a-z][a-z-]*", text) else parse_port(text)
    return (number, number) if number else None


def _connection(reach: Reach, options: list[Option]) -> None:
    """The last of each option counts, and one in a `<connection>` overrides one outside."""
    given = {each.name: each for each in sorted(options, key=lambda each: each.profile)}
    protocol, anywhere = UDP, ANY
    ports: dict[str, Range | None] = dict.fromkeys(("lport", "rport"), (_DEFAULT_PORT,) * 2)
    said = None
    for option in sorted(options, key=lambda each: each.profile):
        with _at(option):
            if option.name == "proto":
                protocol, anywhere = _protocol(option.arguments[0])
            elif option.name in ("port", "lport", "rport"):
                said = said if option.name == "rport" else option
                for name in ports if option.name == "port" else [option.name]:
                    ports[name] = _port(option.arguments[0])
    remotes = [each for each in options if each.name == "remote"]
    if "nobind" not in given:
        first = said or given.get("proto") or given.get("dev") or options[0]
        # OpenVPN 2.7 listens on every `local`, each of which may give its own port and protocol.
        for local in [each for each in options if each.name == "local"] or [first]:
            with _at(local) as line:
                host, *rest = local.arguments if local.name == "local" else (anywhere,)
                port = _port(rest[0]) if rest else ports["lport"]
                own = _protocol(rest[1])[0] if rest[1:] else protocol
                reach.socket(line, "listener", own, ANY if host == "::" else host, port, _OWN)
    for remote in remotes:
        with _at(remote) as line:
            host, *rest = remote.arguments
            own = _protocol(rest[1])[0] if rest[1:] else protocol
            reach.socket(line, "upstream", own, host, _port(rest[0]) if rest else ports["rport"])
            if "float" in given or (own != protocol and "nobind" not in given):
                reach.widen(line, "the address and port from which the peer answers", own)


def _option(reach: Reach, line: Line, option: Option) -> None:
    name, arguments = option.name, option.arguments
    if name in _DOUBTS:
        reach.widen(line, _DOUBTS[name])
    elif name in ("dev", "dev-type") and arguments and arguments[0].startswith("tap"):
        reach.widen(line, "what the tap device is bridged to")
    elif name == "push":
        pushed, *rest = list(words(arguments[0])) or [""]
        if pushed == "redirect-gateway":
            reach.widen(line, "what its clients send through the tunnel")
        elif pushed in ("route", "route-ipv6") and rest:
            _route(reach, line, rest, wrapped=False)
    elif name == "redirect-gateway":
        reach.widen(line, "the host's other routes")
    elif name in ("route", "route-ipv6"):
        if arguments[2:3] != ("net_gateway",):
            _route(reach, line, arguments, wrapped=True)
    elif name == "server":
        reach.network(line, "/".join(arguments[:2]), wrapped=True)
    elif name in ("server-ipv6", "ifconfig-ipv6", "ifconfig-ipv6-pool"):
        reach.network(line, arguments[0] + "/64" * ("/" not in arguments[0]), wrapped=True)
    elif name == "ifconfig":
        local, other = arguments[:2]
        if other.startswith("255.") and is_address(local):
            reach.network(line, f"{local}/{other}", wrapped=True)
        else:
            for host in (local, other):
                _route(reach, line, [host], wrapped=True)
    elif name == "ifconfig-pool":
        first, last = (ip_address(each) for each in arguments[:2])
        if first.version != last.version:
            raise ValueError("it mixes IPv4 and IPv6")
        for network in summarize_address_range(first, last):
            reach.network(line, str(network), wrapped=True)
    elif name == "socks-proxy":
        reach.socket(line, "upstream", TCP, arguments[0], _port((*arguments, str(_SOCKS_PORT))[1]))
        reach.widen(line, "the relay that the proxy names", UDP)
    elif name in ("http-proxy", "port-share"):
        reach.socket(line, "upstream", TCP, arguments[0], _port(arguments[1]))
    elif name == "management" and arguments[1] != "unix":
        reach.socket(line, "service", TCP, arguments[0], _port(arguments[1]))


def _route(reach: Reach, line: Line, arguments: Sequence[str], *, wrapped: bool) -> None:
    target = arguments[0]
    if not re.fullmatch(r"[0-9./]+|[0-9a-fA-F.]*:[0-9a-fA-F:./]*", target):
        reach.widen(line, f"the address of {target}")
        return
    if ":" not in target and arguments[1:] and arguments[1] not in ("default", "nil"):
        target += f"/{arguments[1]}"
    elif ":" in target and "/" not in target:
        target += "/64"
    reach.network(line, str(ip_network(target, strict=False)), wrapped=wrapped)
