"""Picks a server by the HTTP request, and splices the connection. dataplane/modules/l7-balancer."""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from enum import IntFlag
from typing import NamedTuple

from nfp_analyzer.behaviour import Drop, Rule
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import HEADER, PAYLOAD, WRITABLE_HEADER, Direction, Family, Field, Protocol
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.match import one_of
from nfp_analyzer.native import Code
from sfc_nfp.chainfile.document import Value
from sfc_nfp.kinds import Params, Spec, _service
from sfc_nfp.kinds._service import End, Server

KEYS = (
    *("address", "port", "servers", "routes", "keep_alive", "direct", "secret"),
    *("mss", "connections", "idle_timeout"),
)
REQUIRED = ("address",)
MAX_SERVERS, MAX_ROUTES = 256, 128
check = _service.check

_KIND = "l7-balancer"
_HOST = r"(\*\.)?(?=.{1,253}$)[\w-]+(\.[\w-]+)*", "a name such as example.com or *.example.com"
_PATH = r"/[!\"$->@-~]{0,254}", "the start of a path as it is sent, such as /images/"
_SUFFIX = r"[!\"$->@-~]{1,255}", "the end of a path as it is sent, such as .png"
_LEAST_SECRET = 16


class _Flag(IntFlag):
    KEEPS_ALIVE = 1
    DIRECT = 2
    HAS_KEY = 4
    HAS_MACS = 8


class _Route(NamedTuple):
    servers: tuple[Server, ...]
    texts: tuple[str, ...] = ("", "", "")
    """The host, and the path's start and end. An empty one fits all."""


def read(params: Params) -> Spec:
    listeners = _service.read_listeners(params, Protocol.TCP)
    routes = _read_routes(params, listeners)
    servers = [server for route in routes for server in route.servers]
    _service.check_macs(servers)
    direct = params.boolean("direct")
    if direct:
        _check_direct(params, servers)
    refusals = [*_refusals(params, listeners, routes)]
    writes = frozenset() if direct else WRITABLE_HEADER - {Field.NW_TOS} | {PAYLOAD}
    capacity = params.integer("connections", 16, 1 << 22, 1 << 16)
    where = " and ".join(map(str, listeners))
    return Spec(
        f"shares HTTP requests for {where} among {len({each.end for each in servers})} servers",
        Footprint(HEADER | {PAYLOAD}, writes, drops=True, stateful=True, answers=True),
        Code(_KIND, struct.pack("=I", capacity), _rule(params, listeners, routes)),
        role=_service.ROLE,
        behaviour=_service.behaviour(
            _KIND, params.origin, listeners, () if direct else servers, refusals
        ),
    )


def _read_routes(params: Params, listeners: Sequence[End]) -> list[_Route]:
    """`servers` is a last route that fits every request."""
    routes: list[_Route] = []

    def servers(value: Value) -> tuple[Server, ...]:
        room = MAX_SERVERS - sum(len(each.servers) for each in routes)
        return _service.read_servers(value, listeners, room)

    for value in params.keys["routes"].items() if "routes" in params.keys else ():
        if len(routes) == MAX_ROUTES:
            raise value.error(f"there is room for {MAX_ROUTES}")
        keys = value.mapping(("host", "path", "suffix", "servers"), required=("servers",))
        if len(keys) == 1:
            raise value.error("a route needs a `host`, a `path` or a `suffix`")
        host, path, suffix = (
            keys[key].matching(*form) if key in keys else ""
            for key, form in (("host", _HOST), ("path", _PATH), ("suffix", _SUFFIX))
        )
        texts = host.lower().removeprefix("*"), path, suffix
        routes.append(_Route(servers(keys["servers"]), texts))
    if "servers" in params.keys:
        routes.append(_Route(servers(params.keys["servers"])))
    if not routes:
        raise InputError("params: it needs `servers`, `routes` or both", params.origin)
    return routes


def _check_direct(params: Params, servers: Sequence[Server]) -> None:
    if "secret" not in params.keys:
        raise params.keys["direct"].error("it needs the `secret` of the balancers at the servers")
    if "keep_alive" in params.keys:
        raise params.keys["keep_alive"].error("with `direct`, the balancers at the servers decide")
    if not servers[0].mac:
        raise InputError("with `direct`, a server is reached by its `mac`", servers[0].origin)


def _refusals(params: Params, listeners: Sequence[End], routes: Sequence[_Route]) -> Iterator[Rule]:
    if any(routes[-1].texts):
        way = {Field.DIRECTION: one_of(Direction.FORWARD)}
        matches = tuple({**each.match(), **way} for each in listeners)
        text, cause = "a request that fits no route gets a 404", "the request's host and path"
        yield Rule(params.keys["routes"].origin, text, matches, Drop(answers=True), (cause,))


def _key(params: Params) -> bytes:
    if "secret" not in params.keys:
        return b""
    secret = params.keys["secret"].text()
    if len(secret) < _LEAST_SECRET:
        raise params.keys["secret"].error(f"it needs at least {_LEAST_SECRET} random characters")
    return hashlib.blake2b(secret.encode(), digest_size=16).digest()


def _end(end: End | None) -> bytes:
    return struct.pack("=16sH", end.address.packed if end else b"", end.port if end else 0)


def _rule(params: Params, listeners: Sequence[End], routes: Sequence[_Route]) -> bytes:
    """A `struct service`."""
    key, by_family = _key(params), {each.family: each for each in listeners}
    servers = [(pool, server) for pool, route in enumerate(routes) for server in route.servers]
    flags = (
        _Flag.KEEPS_ALIVE * params.boolean("keep_alive")
        | _Flag.DIRECT * params.boolean("direct")
        | _Flag.HAS_KEY * bool(key)
        | _Flag.HAS_MACS * bool(servers[0][1].mac)
    )
    idle = params.integer("idle_timeout", 180, 432_000, 3600)
    mss = params.integer("mss", 536, 8960, 1460)
    parts = [_end(by_family.get(each)) for each in Family]
    parts.append(struct.pack("=16sI4H", key, idle, mss, flags, len(servers), len(routes)))
    for pool, server in servers:
        mac = bytes.fromhex((server.mac or "").replace(":", ""))
        parts += (
            _end(server.end),
            struct.pack("=6s2BH", mac, server.end.family, pool, server.weight),
        )
    for route in routes:
        parts += bytes(map(len, route.texts)), "".join(route.texts).encode()
    return b"".join(parts)
