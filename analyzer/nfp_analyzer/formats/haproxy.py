"""HAProxy: where it listens and what it connects to. Every branch of a `.if` counts."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from nfp_analyzer.behaviour import Behaviour
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.includes import MAX_CONFIGURATION_BYTES, Includes
from nfp_analyzer.formats.reach import (
    ANY,
    DNS_PORT,
    TCP,
    UDP,
    Line,
    Reach,
    is_address,
    parse_port,
    parse_ports,
)
from nfp_analyzer.match import Range

_SYSLOG_PORT = 514
# fmt: off
_SECTIONS = frozenset({
    "global", "defaults", "frontend", "backend", "listen", "peers", "resolvers", "mailers",
    "userlist", "cache", "program", "http-errors", "ring", "log-forward", "fcgi-app", "crt-store",
    "traces", "acme", "log-profile",
})
# fmt: on
_PIECE = r"""(?:[^\s"'\\#]++|\\.?|"(?:[^"\\]++|\\.)*+"|'[^']*+')"""
_WORD = re.compile(rf"\s*+(?:({_PIECE}++)|\#.*|(.))?")
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*)"|'([^']*)'|\\(.)""")
_LOCAL = re.compile(r"/|(?:\w+\+)?(?:unix|uxst|uxdg|abnsz?|sockpair|ring)@|std(?:out|err)$")
_DATAGRAMS = re.compile(r"udp|quic|dgram")
_RUNS_CODE = ("lua-load", "lua-load-per-thread", "external-check", "program", "module-load")
_REDIRECTS = re.compile(r"set-dst(?:-port)?\(?.*|do-resolve\(.*")
_DIVERTED = "which connections the host diverts to it"
_LEARNT = "the servers that it learns of while it runs"


def read(paths: Sequence[Path]) -> Behaviour:
    reader = _Reader()
    for origin, _, words in lines(paths):
        try:
            reader.line(Line(origin, " ".join(words)[:200]), words)
        except ValueError as error:
            raise InputError(str(error), origin) from None
    if not reader.section:
        raise InputError("it holds no section", Origin(str(paths[0])))
    role = "load-balancer" if reader.balances else "proxy"
    return reader.reach.behaviour("haproxy", role, str(paths[0]))


def lines(paths: Sequence[Path]) -> Iterator[tuple[Origin, str, list[str]]]:
    """Each line that says something, as written and as words."""
    includes = Includes(MAX_CONFIGURATION_BYTES)
    for path in paths:
        with includes.reading(path) as text:
            for number, source in enumerate(text.split("\n"), 1):
                origin = Origin(str(path), number)
                if words := list(_words(source, origin)):
                    yield origin, source, words


def _words(line: str, origin: Origin) -> Iterator[str]:
    for found in _WORD.finditer(line):
        if found[2]:
            raise InputError("a quotation mark is not closed", origin)
        if found[1]:
            yield _QUOTED.sub(lambda part: part[part.lastindex or 0], found[1])


def _split(text: str) -> tuple[str, str, str]:
    """The prefix before an `@`, the host, and what follows the last colon."""
    prefix, _, address = text.rpartition("@")
    host, colon, port = address.rpartition(":")
    if (
        not colon
        or address.endswith("]")
        or (host.endswith(":") and not is_address(host) and is_address(address))
    ):
        host, port = address, ""
    host = host.removeprefix("[").removesuffix("]")
    if host in ("", ANY):
        host = "::" if prefix.endswith("6") else "0.0.0.0"
    return prefix, host, port


def _after(words: list[str], *keywords: str) -> list[str]:
    return [value for word, value in pairwise(words) if word in keywords]


class _Reader:
    def __init__(self) -> None:
        self.reach = Reach()
        self.section = ""
        self.balances = False
        self._servers = 0

    def line(self, line: Line, words: list[str]) -> None:
        keyword, *rest = words
        reach = self.reach
        if keyword.startswith("."):
            return
        if keyword in _SECTIONS:
            self.section, self._servers = keyword, 0
            if keyword in ("listen", "frontend") and rest[1:] and ":" in rest[1]:
                self._bind(line, rest[1:])
        elif not self.section:
            raise ValueError(f"{keyword[:60]!r} comes before any section, such as frontend")
        if keyword in _RUNS_CODE or words[:2] == ["option", "external-check"]:
            reach.widen(line, "its code")
        elif keyword in ("bind", "dgram-bind"):
            self._bind(line, rest, datagrams=keyword == "dgram-bind")
        elif words[:2] == ["stats", "socket"]:
            self._bind(line, rest[1:], optional=True)
        elif keyword in ("server", "server-template", "peer", "mailer", "nameserver", "dispatch"):
            self._server(line, keyword, rest)
        elif keyword == "default-server" or (
            keyword in ("tcp-check", "http-check") and rest[:1] == ["connect"]
        ):
            self._options(line, rest)
        elif keyword == "log" and rest and rest[0] != "global":
            self._connect(line, "service", rest[0], UDP, _SYSLOG_PORT)
        elif keyword == "parse-resolv-conf":
            for protocol in (TCP, UDP):
                reach.socket(line, "service", protocol, ANY, (DNS_PORT, DNS_PORT))
        elif (keyword == "source" and "usesrc" in rest) or "transparent" in words[:2]:
            reach.widen(line, _DIVERTED, TCP)
        elif self._learns(keyword, rest):
            reach.widen(line, _LEARNT, TCP, UDP)

    @staticmethod
    def _learns(keyword: str, rest: list[str]) -> bool:
        if keyword in ("http-request", "tcp-request"):
            return any(map(_REDIRECTS.fullmatch, rest[:2]))
        return (
            keyword in ("acme", "load-server-state-from-file")
            or "ocsp-update" in keyword
            or (keyword, *rest) == ("option", "http_proxy")
            or (keyword == "filter" and rest[:1] == ["opentracing"])
        )

    def _bind(
        self, line: Line, words: list[str], *, datagrams: bool = False, optional: bool = False
    ) -> None:
        if not words:
            raise ValueError("it needs an address")
        for text in filter(None, words[0].split(",")):
            if "$" in text or text.startswith(("fd@", "rhttp@")):
                self.reach.widen(line, "an address from its environment", TCP, UDP)
            elif not (_LOCAL.match(text) or (optional and ":" not in text)):
                prefix, host, port = _split(text)
                if not port:
                    raise ValueError(f"{text[:60]!r} needs a port")
                if host == "::" and ("v6only" not in words or "v4v6" in words):
                    host = ANY
                protocol = UDP if datagrams or _DATAGRAMS.match(prefix) else TCP
                self.reach.socket(line, "listener", protocol, host, parse_ports(port))
        if "transparent" in words[1:]:
            self.reach.widen(line, _DIVERTED, TCP)

    def _server(self, line: Line, keyword: str, words: list[str]) -> None:
        skipped = {"dispatch": 0, "server-template": 2}.get(keyword, 1)
        if len(words) <= skipped:
            if self.section == "peers":
                return
            raise ValueError(f"{keyword} needs a name and an address")
        address, options = words[skipped], words[skipped + 1 :]
        if keyword == "nameserver":
            self._connect(line, "service", address, UDP, DNS_PORT)
        elif self.section in ("backend", "listen"):
            self._servers += 1 + (keyword == "server-template")
            self.balances |= self._servers > 1
            self._connect(line, "upstream", address, TCP, None)
        else:
            self._connect(line, "service", address, TCP, None)
        self._options(line, options)

    def _options(self, line: Line, words: list[str]) -> None:
        """Health checks and the like may go to another address or port than the traffic."""
        for address in _after(words, "addr", "agent-addr", "socks4"):
            self._connect(line, "service", address, TCP, None)
        for port in _after(words, "port", "agent-port"):
            ports = parse_ports(port) if port.isdecimal() else None
            self.reach.socket(line, "service", TCP, ANY, ports)
        if "usesrc" in words:
            self.reach.widen(line, _DIVERTED, TCP)
        if any(re.search(r"[0-9][.:]|:", each) for each in _after(words, "init-addr")):
            self.reach.widen(line, _LEARNT, TCP)

    def _connect(self, line: Line, use: str, text: str, protocol: str, usual: int | None) -> None:
        """With no port, or an offset, a server gets the port that the client used."""
        if "$" in text or text.startswith("rhttp@"):
            self.reach.widen(line, "an address from its environment", TCP, UDP)
        elif not (_LOCAL.match(text) or text.startswith(("fd@", "backend@"))):
            prefix, host, port = _split(text)
            if prefix.startswith(("tcp", "stream", "mptcp")):
                protocol = TCP
            elif _DATAGRAMS.match(prefix):
                protocol = UDP
            number = usual if not port else None if port[0] in "+-" else parse_port(port)
            ports: Range | None = (number, number) if number else None
            # An address of zeros stands for the one that the client asked for.
            self.reach.socket(
                line, use, protocol, ANY if host in ("0.0.0.0", "::") else host, ports
            )
