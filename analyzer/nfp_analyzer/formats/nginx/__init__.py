"""nginx, for HTTP, streams and mail: where it listens and what it connects to."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from nfp_analyzer.behaviour import Behaviour
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.nginx.syntax import DATA_BLOCKS, Directive, is_stock, parse
from nfp_analyzer.formats.reach import ANY, DNS_PORT, TCP, UDP, Line, Reach, parse_ports
from nfp_analyzer.match import Range

_HTTP_PORT, _UNPRIVILEGED_PORT, _SYSLOG_PORT = 80, 8000, 514
_SCHEMES = {"http": 80, "https": 443, "grpc": 80, "grpcs": 443}
_ADDRESS = re.compile(r"(?:\[([^]]+)\]|([^][:]+))(?::(.*))?", re.DOTALL)
_CODE = re.compile(r"\w+_by_lua\w*|js_\w+|perl\w*")
# Newer than crossplane's list, or from common modules that open no connection.
_HARMLESS = re.compile(
    r"(?:http[23]|quic|ssl|proxy|grpc|uwsgi|fastcgi|scgi|keepalive|limit|brotli|zstd|more|geoip2"
    r"|lua|fancyindex|subs_filter|vhost_traffic|auth_delay|early_hints|mp4|add|set|echo|dav)\w*"
)
_FETCHES = ("ssl_stapling", "ssl_ocsp", "auth_http", "state", "upstream_conf", "mgmt")


def read(paths: Sequence[Path]) -> Behaviour:
    directives = parse(paths)
    if not directives:
        raise InputError("it holds no directive", Origin(str(paths[0])))
    reader = _Reader(directives)
    role = "load-balancer" if reader.balances else "proxy"
    return reader.reach.behaviour("nginx", role, str(paths[0]))


def is_stream(server: Directive) -> bool:
    """Whether a `server` block that stands alone in its file belongs in `stream`."""
    return any(
        each.name == "proxy_pass" or (each.name == "listen" and UDP in each.arguments)
        for each in server.block or ()
    )


def _walk(
    directives: Sequence[Directive], around: tuple[Directive, ...] = ()
) -> Iterator[tuple[Directive, tuple[Directive, ...]]]:
    for directive in directives:
        yield directive, around
        if directive.block and directive.name not in DATA_BLOCKS:
            yield from _walk(directive.block, (*around, directive))


def _scope(around: tuple[Directive, ...]) -> str:
    """`http` and `stream` each have their own names for upstreams."""
    return around[0].name if around and around[0].name in ("http", "stream") else ""


def _protocols(around: tuple[Directive, ...]) -> list[str]:
    """A stream's upstream speaks what its listener does."""
    listens = [each for each in around[-1].block or () if each.name == "listen"] if around else []
    return sorted({UDP if UDP in each.arguments else TCP for each in listens}) or [TCP]


def _split(text: str) -> tuple[str, Range | None]:
    found = _ADDRESS.fullmatch(text)
    if not found:
        raise ValueError(f"{text[:60]!r} is not an address")
    return found[1] or found[2], None if found[3] is None else parse_ports(found[3])


def _target(text: str) -> tuple[str, int | None]:
    """What a `proxy_pass` or the like connects to, and the port that its scheme implies."""
    scheme, _, rest = text.partition("://") if "://" in text else ("", "", text)
    if "$" in scheme or "$" in re.split("[/?]", rest)[0]:
        return "$", None
    host = rest if rest.startswith("unix:") else re.split("[/?]", rest)[0]
    return host, _SCHEMES.get(scheme.lower())


class _Reader:
    def __init__(self, directives: Sequence[Directive]) -> None:
        self.reach = Reach()
        self.balances = False
        found = list(_walk(directives))
        self._groups = {
            (_scope(around), each.arguments[0].lower())
            for each, around in found
            if each.name == "upstream" and each.arguments
        }
        self._spoken: dict[str, set[str]] = defaultdict(set)
        for each, around in found:
            if each.name == "proxy_pass" and each.arguments:
                self._spoken[_target(each.arguments[0])[0].lower()].update(_protocols(around))
        for each, around in found:
            try:
                self._directive(each, around)
            except ValueError as error:
                raise InputError(f"{each.name}: {error}", each.origin) from None

    def _directive(self, directive: Directive, around: tuple[Directive, ...]) -> None:
        name, arguments, reach = directive.name, directive.arguments, self.reach
        line = Line(directive.origin, " ".join(" ".join(directive.words).split())[:200])
        passes = name.endswith("_pass")
        member = name == "server" and directive.block is None
        if (passes or member or name in ("listen", "resolver")) and not arguments:
            raise ValueError("it needs an address")
        if name == "include":
            reach.widen(line, "the included file is not here")
        elif name == "listen":
            self._listen(line, arguments)
        elif member:
            self._member(line, arguments, around)
        elif name == "server":
            if not any(each.name == "listen" for each in directive.block or ()):
                for port in (_HTTP_PORT, _UNPRIVILEGED_PORT):
                    reach.socket(line, "listener", TCP, "0.0.0.0", (port, port))
        elif passes:
            self._pass(line, arguments[0], around)
        elif name == "resolver":
            for server in (each for each in arguments if "=" not in each):
                self._connect(line, "service", (TCP, UDP), server, DNS_PORT)
        elif name.endswith("_log") and arguments and arguments[0].startswith("syslog:"):
            for server in re.findall(r"[:,]server=([^,]+)", arguments[0]):
                self._connect(line, "service", (UDP,), server, _SYSLOG_PORT)
        elif name == "health_check":
            for text in (each[5:] for each in arguments if each.startswith("port=")):
                protocol = UDP if UDP in arguments else TCP
                reach.socket(line, "service", protocol, ANY, parse_ports(text))
        elif name in ("zone_sync_server", "ssl_ocsp_responder") or (
            name in _FETCHES and arguments != ("off",)
        ):
            reach.widen(line, "the servers that it learns of while it runs", TCP, UDP)
        elif name.endswith("_bind") and "transparent" in arguments:
            reach.widen(line, "which connections the host diverts to it", TCP, UDP)
        elif (name == "api" and "write=on" in arguments) or name.startswith("auth_jwt_key_req"):
            reach.widen(line, "the servers that it learns of while it runs", TCP, UDP)
        elif _CODE.fullmatch(name):
            reach.widen(line._replace(text=line.text if "lua" not in name else "Lua"), "its code")
        elif not is_stock(name) and not _HARMLESS.fullmatch(name):
            reach.widen(line, "a directive of another module")

    def _listen(self, line: Line, arguments: tuple[str, ...]) -> None:
        text = arguments[0]
        if text.startswith("unix:"):
            return
        host, ports = _split(f"*:{text}" if re.fullmatch(r"[0-9-]+", text) else text)
        if host == ANY:
            host = "0.0.0.0"
        elif host == "::" and "ipv6only=off" in arguments:
            host = ANY
        protocol = UDP if {UDP, "quic", "http3"} & set(arguments) else TCP
        self.reach.socket(line, "listener", protocol, host, ports or (_HTTP_PORT, _HTTP_PORT))

    def _member(
        self, line: Line, arguments: tuple[str, ...], around: tuple[Directive, ...]
    ) -> None:
        if not around or around[-1].name != "upstream" or not around[-1].arguments:
            raise ValueError("with no block, it belongs in a named upstream")
        group = around[-1]
        self.balances |= sum(each.name == "server" for each in group.block or ()) > 1
        protocols = sorted(self._spoken.get(group.arguments[0].lower(), {TCP}))
        by_service = any(each.startswith("service=") for each in arguments)
        self._connect(line, "upstream", protocols, arguments[0], None if by_service else _HTTP_PORT)

    def _pass(self, line: Line, text: str, around: tuple[Directive, ...]) -> None:
        target, port = _target(text)
        protocols = _protocols(around)
        if target == "$":
            self.reach.widen(line, "the value of the variable", *protocols)
            self.reach.socket(line, "service", UDP, ANY, (DNS_PORT, DNS_PORT))
        elif not self._groups & {(scope, target.lower()) for scope in (_scope(around), "")}:
            if ":" not in target and "." not in target and target != "localhost":
                # Most likely the name of an upstream in a file that was not given.
                port = None
            self._connect(line, "upstream", protocols, target, port)

    def _connect(
        self, line: Line, use: str, protocols: Sequence[str], text: str, port: int | None
    ) -> None:
        if not text.startswith("unix:"):
            host, ports = _split(text)
            for protocol in protocols:
                self.reach.socket(
                    line, use, protocol, host, ports or (port and (port, port)) or None
                )
