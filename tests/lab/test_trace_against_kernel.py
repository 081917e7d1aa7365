"""`trace` against the real netfilter, in a namespace whose four veth ends lead only to itself."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import ip_interface, ip_network
from pathlib import Path
from random import Random

import pytest
from kernel_router import TABLES, Router, header, predicted

from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.function import Interface, Mode, Route, Sides
from nfp_analyzer.match_syntax import parse_packet
from random_rules import Dialect, boundary_packets, random_rules
from traced import HERE, function

SEEDS = 5
ADDRESSES = (("192.0.2.1/25", "fd00:a::1/64"), ("192.0.2.129/25", "fd00:b::1/64"))
NETWORKS = (("10.1.0.0/16", "fd00:1::/112"), ("10.2.0.0/16", "fd00:2::/112"))


def interface(name: str, addresses: tuple[str, ...], routes: tuple[str, ...]) -> Interface:
    return Interface(
        name,
        tuple(map(ip_interface, addresses)),
        vlan=int(name.partition(".")[2] or 0) or None,
        routes=tuple(Route(ip_network(each)) for each in routes),
    )


SIDES = Sides(*((interface(f"eth{n}", ADDRESSES[n], NETWORKS[n]),) for n in range(2)))
TRUNKS = Sides(
    *(
        (
            interface(f"eth{n}", ADDRESSES[n], NETWORKS[n]),
            *(
                interface(
                    f"eth{n}.{vlan}",
                    (f"172.{16 + n}.{vlan}.1/24", f"fd00:c{n}:{vlan}::1/64"),
                    (f"10.{n + 1}.{third}.0/{length}", f"fd00:{n + 1}::{third:x}00/{length + 96}"),
                )
                for vlan, third, length in ((10, 0, 19), (11, 16, 20), (20, 24, 22))
            ),
        )
        for n in range(2)
    )
)


@pytest.fixture(scope="module")
def router(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Router]:
    with ExitStack() as stack:
        yield Router(stack, tmp_path_factory.mktemp("router"), SIDES)


def compare(router: Router, dialect: Dialect, direction: Direction, seeds: int) -> Counter[str]:
    """Checks both the rules as written and as the kernel saves them, and counts the fates."""
    version, sides = dialect.version, router.sides
    near, far = (NETWORKS[side][version == 6] for side in (direction, direction.opposite))
    dialect = replace(dialect, source_network=near, destination_network=far)
    mode = Mode.BRIDGED if router.bridged else Mode.ROUTED
    vlans = [each.vlan or 0 for each in sides.entering(direction)]
    seen = Counter({"dropped": 0, "passed": 0})
    for seed in range(seeds):
        rng = Random(f"{version} {direction} {seed}")
        rules = random_rules(rng, dialect)
        # A set cannot be destroyed at once after its rules, so each round has its own names.
        text, sets = (
            re.sub(r" s(?=\d)", f" r{router.sent}-", each) for each in (rules.text, rules.ipsets)
        )
        saved = router.load(text, version, sets)
        readings = [
            function(router.folder, each, sides=sides, mode=mode, ipsets=ipsets)
            for each, ipsets in ((text, sets), (saved, sets and router.space.run("ipset", "save")))
        ]
        lines = boundary_packets(rng, rules, 60)
        packets = [
            {**parse_packet(line, HERE), Field.DIRECTION: direction, Field.VLAN: rng.choice(vlans)}
            for line in lines
        ]
        for sent, came in zip(packets, router.forward(packets), strict=True):
            for reading in readings:
                assert predicted(reading, sent) == header(came), f"{seed}: {sent}\n{saved}{sets}"
            hop = {field: sent[field] for field in (Field.NW_TTL, Field.VLAN)}
            same = came and header({**came, **hop}) == header(sent)
            seen["passed" if same else "translated" if came else "dropped"] += 1
    return seen


@pytest.mark.parametrize("direction", Direction)
@pytest.mark.parametrize("version", [4, 6])
def test_random_rule_sets(router: Router, version: int, direction: Direction) -> None:
    seen = compare(router, Dialect(version, TABLES, effects=True), direction, SEEDS * 4)
    assert len(seen) == 3 and min(seen.values()) > 60, seen


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize(
    "dialect",
    [
        Dialect(tables=TABLES, marks=True, extras=False),
        Dialect(tables=("mangle", "filter"), ipsets=True, extras=False),
        Dialect(tables=TABLES, tracking=True, marks=True),
        Dialect(tables=("raw", "filter"), tracking=True),
    ],
    ids=["marks", "ipsets", "notrack-nat", "notrack"],
)
def test_marks_ipsets_and_untracked_packets(tmp_path: Path, dialect: Dialect, version: int) -> None:
    with ExitStack() as stack:
        router = Router(stack, tmp_path, SIDES)
        seen = compare(router, replace(dialect, version=version), Direction.FORWARD, SEEDS)
    assert min(seen.values()) > 10, seen


@pytest.mark.parametrize(("version", "direction"), [(4, 0), (4, 1), (6, 0)])
def test_a_router_of_vlans(tmp_path: Path, version: int, direction: int) -> None:
    names = ("eth0.1+", *(str(each.name) for each in TRUNKS.ingress + TRUNKS.egress))
    dialect = Dialect(version, TABLES, names, extras=False, tracking=True)
    with ExitStack() as stack:
        seen = compare(Router(stack, tmp_path, TRUNKS), dialect, Direction(direction), SEEDS)
    assert len(seen) == 3 and min(seen.values()) > 10, seen


@pytest.mark.parametrize(("version", "direction"), [(4, 0), (4, 1), (6, 0)])
def test_a_bridge(tmp_path: Path, version: int, direction: int) -> None:
    ports = Sides((Interface("eth0"),), (Interface("eth1"),))
    dialect = Dialect(version, ("mangle", "filter"), bridged=True, marks=True)
    with ExitStack() as stack:
        router = Router(stack, tmp_path, ports, bridged=True)
        seen = compare(router, dialect, Direction(direction), SEEDS)
    assert min(seen.values()) > 10, seen


SPELLINGS = """\
*mangle
-A PREROUTING -p udp --dport 1 -j TOS --set-tos Minimize-Delay
-A PREROUTING -p udp --dport 2 -j DSCP --set-dscp-class AF21
-A PREROUTING -p udp --dport 3 -j TOS --or-tos 0x40
-A PREROUTING -p udp --dport 4 -j TOS --and-tos 0x0f
COMMIT
*nat
-A PREROUTING -p udp --dport 5:7 -j DNAT --to 10.2.0.9:6-7
-A PREROUTING -p udp --dport 9 -j DNAT --to :99
-A PREROUTING -p udp --dport 10 -j DNAT --to-destination 192.0.2.1
-A POSTROUTING -p udp --dport 11 -j MASQUERADE
-A POSTROUTING -p udp --dport 12 -j MASQUERADE --to-ports 500-600
COMMIT
*filter
:seen - [0:0]
-A FORWARD --proto udp --destination-port 13 -j DROP
-A FORWARD -p 17 -m multiport --dport 14,15 --src 10.1/16 -j DROP
-A FORWARD -p udp --dport=16 -s 10.9.0.1,10.1.0.5 -j DROP
-A FORWARD -p udp --dport 17 -s 10.0.0.5/255.0.255.255 -j DROP
-A FORWARD -p udp --dport 18 -m limit --limit 1/s -j DROP
-A FORWARD -p udp --dport 19 -m recent --name a --rcheck -j DROP
-A FORWARD -p udp --dport 20 -m recent --name b --set
-A FORWARD -p udp --dport 20 -m recent --name b --update --hitcount 3 -j DROP
-A FORWARD -p udp --dport 21 -m connlimit --connlimit-above 0 -j DROP
-A FORWARD -p udp --dport 22 -m connlimit --connlimit-above 1 -j DROP
-A FORWARD -p udp --dport 23 -g seen
-A FORWARD -p udp --dport 23: -j DROP
COMMIT
"""


def test_spellings_targets_and_idle_matches(router: Router, tmp_path: Path) -> None:
    router.load(SPELLINGS, 4)
    reading = function(tmp_path, SPELLINGS, sides=SIDES)
    base = "udp,nw_src=10.1.0.5,nw_dst=10.2.0.5,tp_src=555,nw_tos=0x88"
    lines = [f"{base},tp_dst={port}" for port in range(1, 25) if port != 5]
    lines += [f"{base},tp_dst=8,nw_ttl={ttl}" for ttl in (1, 2)]
    packets = [parse_packet(line, HERE) for line in lines]
    for line, sent, came in zip(lines, packets, router.forward(packets), strict=True):
        assert predicted(reading, sent, idle=True) == header(came), line


SETTLED_BY_THE_FILES = """\
*raw
-A PREROUTING -p udp --dport 1 -m rpfilter --invert -j DROP
-A PREROUTING -p udp --dport 2 -m rpfilter -j DROP
-A PREROUTING -p udp --dport 3 -m state --state INVALID -j DROP
-A PREROUTING -p udp --dport 4 -m state --state NEW -j DROP
COMMIT
*nat
-A PREROUTING -p udp --dport 5 -m addrtype --dst-type LOCAL -j DNAT --to 10.2.17.9
-A PREROUTING -p udp --dport 6 -m addrtype ! --dst-type UNICAST -j DNAT --to 10.2.17.9
-A PREROUTING -p udp --dport 7 -j REDIRECT --to-ports 3128
-A PREROUTING -p udp --dport 8 -d 10.2.25.0/28 -j NETMAP --to 10.2.99.0/24
-A PREROUTING -p udp --dport 9 -j DNAT --to 10.2.25.5
-A PREROUTING -p udp --dport 10 -j MARK --set-mark 4
-A POSTROUTING -p udp --dport 11 -s 10.1.17.0/24 -j NETMAP --to 10.1.200.0/24
-A POSTROUTING -p udp --dport 12 -j MASQUERADE
-A POSTROUTING -m mark --mark 4 ! -o eth1.20 -j MASQUERADE
COMMIT
*filter
-A FORWARD -p udp --dport 9 -m conntrack ! --ctstate DNAT -j DROP
-A FORWARD -p udp --dport 13 -m addrtype --dst-type LOCAL,BROADCAST -j DROP
-A FORWARD -p udp --dport 14 -m addrtype --src-type UNICAST -j DROP
-A FORWARD -p udp --dport 15 -m conntrack --ctorigdst 10.2.25.0/24 --ctdir ORIGINAL -j DROP
-A FORWARD -p udp --dport 10 -i eth0.10 -m mark --mark 4/4 -j DROP
COMMIT
"""


def test_what_addresses_and_routes_settle(tmp_path: Path) -> None:
    reading = function(tmp_path, SETTLED_BY_THE_FILES, sides=TRUNKS)
    lines = [
        f"udp,dl_vlan={vlan},nw_src={source},nw_dst={destination},tp_src=555,tp_dst={port}"
        for port in range(1, 16)
        for vlan, source in ((11, "10.1.17.5"), (10, "10.1.17.5"), (0, "10.1.99.1"))
        for destination in ("10.2.25.5", "10.2.1.1", "172.17.10.7", "172.17.10.1", "172.17.10.255")
    ]
    packets = [parse_packet(line, HERE) for line in lines]
    with ExitStack() as stack:
        router = Router(stack, tmp_path, TRUNKS)
        router.load(SETTLED_BY_THE_FILES, 4)
        arrived = router.forward(packets)
    for line, sent, came in zip(lines, packets, arrived, strict=True):
        assert predicted(reading, sent) == header(came), line
    assert 50 < arrived.count(None) < len(lines) - 50


def test_a_reply_is_translated_back(router: Router, tmp_path: Path) -> None:
    rules = (
        "*nat\n-A POSTROUTING -s 10.1.0.5 -o eth1 -j MASQUERADE\nCOMMIT\n*filter\n:FORWARD DROP\n"
        "-A FORWARD -i eth0 -j ACCEPT\n"
        "-A FORWARD -d 10.1.0.5 -m state --state ESTABLISHED -j ACCEPT\nCOMMIT\n"
    )
    router.load(rules, 4)
    request = parse_packet("udp,nw_src=10.1.0.5,nw_dst=10.2.0.7,tp_src=700,tp_dst=53", HERE)
    reply = parse_packet(
        "udp,nw_src=10.2.0.7,nw_dst=192.0.2.129,tp_src=53,tp_dst=700,ct_state=est|rpl", HERE
    )
    router.forward([request])
    (came,) = router.forward([reply], flush=False)
    assert came is not None
    assert predicted(function(tmp_path, rules, sides=SIDES), reply) == header(came)
