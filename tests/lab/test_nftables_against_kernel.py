"""`trace` of nftables rules against the kernel: as written, as listed, and as listed in JSON."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from ipaddress import ip_interface, ip_network
from pathlib import Path
from random import Random

import pytest
from kernel_router import Router, header

from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.function import Interface, Mode, Route, Sides
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import Verdict, tracer
from random_nft import random_packet, random_script
from traced import HERE, function

CORPUS = Path(os.environ.get("SFC_NFP_CORPUS", ""))
SEEDS = int(os.environ.get("SFC_NFP_SEEDS", "15"))


def side(number: int, *addresses: str) -> tuple[Interface]:
    networks = (f"10.{number + 1}.0.0/16", f"fd00:{number + 1}::/112")
    routes = tuple(Route(ip_network(each)) for each in networks)
    return (Interface(f"eth{number}", tuple(map(ip_interface, addresses)), routes=routes),)


SIDES = Sides(side(0, "192.0.2.1/25", "fd00:a::1/64"), side(1, "192.0.2.129/25", "fd00:b::1/64"))
PORTS = Sides((Interface("eth0"),), (Interface("eth1"),))


@pytest.fixture(scope="module")
def router(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Router]:
    with ExitStack() as stack:
        yield Router(stack, tmp_path_factory.mktemp("router"), SIDES)


def compare(
    router: Router, script: str, lines: Sequence[str], direction: Direction
) -> Counter[str]:
    """Fails on any wrong verdict or header, and counts the kinds of outcome."""
    nft, seen = router.space.run, Counter[str]()
    mode = Mode.BRIDGED if router.bridged else Mode.ROUTED
    packets = [{**parse_packet(line, HERE), Field.DIRECTION: direction} for line in lines]
    nft("nft", "-f", "-", stdin=f"flush ruleset\n{script}")
    listed, document = nft("nft", "list", "ruleset"), nft("nft", "--json", "list", "ruleset")
    came = router.forward(packets)
    # A listing does not always mean what was loaded, so it is compared with what it loads as.
    nft("nft", "-f", "-", stdin=f"flush ruleset\n{listed}")
    for text, results in ((script, came), (document, came), (listed, router.forward(packets))):
        reading = function(router.folder, text, kind="nftables", sides=router.sides, mode=mode)
        follow = tracer(Policy("chain", (reading,)))
        for line, sent, result in zip(lines, packets, results, strict=True):
            traced = follow(sent)
            if traced.verdict is Verdict.UNKNOWN or traced.unsettled:
                seen["unknown"] += 1
                continue
            predicted = header(traced.packet) if traced.verdict is Verdict.ACCEPT else None
            assert predicted == header(result), f"{line}\n{script}\n{text[:20]}"
            same = result and header({**result, Field.NW_TTL: sent[Field.NW_TTL]}) == header(sent)
            seen["passed" if same else "changed" if result else "dropped"] += 1
    return seen


@pytest.mark.parametrize("direction", Direction)
@pytest.mark.parametrize("version", [4, 6])
def test_random_rule_sets(router: Router, version: int, direction: Direction) -> None:
    seen = Counter[str]()
    for seed in range(SEEDS):
        rng = Random(f"{version} {direction} {seed}")
        script = random_script(rng, version, direction + 1)
        lines = [random_packet(rng, version, direction + 1) for _ in range(50)]
        seen += compare(router, script, lines, direction)
    assert seen.pop("unknown", 0) < seen.total() / 100, seen
    assert min(seen[each] for each in ("passed", "changed", "dropped")) > 100, seen


def mixed(direction: Direction, count: int = 60) -> list[str]:
    rng = Random(direction.name)
    return [random_packet(rng, version, direction + 1) for version in (4, 6) * count]


ROUTED = """
table netdev edge {
    chain in {
        type filter hook ingress device eth0 priority 0
        udp dport 21 drop
        ether type ip6 tcp sport 22 meta mark set 4
    }
}
table inet fw {
    chain in { type filter hook ingress device "eth1" priority filter; udp sport 24 drop; }
    chain raw { type filter hook prerouting priority raw; ct state new drop; }
    chain pre {
        type filter hook prerouting priority mangle
        fib saddr . iif oif missing drop
        fib daddr type local drop
    }
    chain nat { type nat hook prerouting priority 0; udp dport 23 redirect to :53; }
    chain through {
        type filter hook forward priority 0
        meta mark 4 drop
        udp dport 80 ip dscp set af21 ip ecn set ce
        udp dport 80 ip6 dscp set cs1
        ip frag-off & 0x1fff != 0 drop
        tcp dport 443 reject with icmp type admin-prohibited
        udp dport 443 reject with icmpv6 no-route
        iifname . oifname . udp sport { eth0 . eth1 . 80, eth1 . eth1 . 22 } drop
    }
}
table ip asleep {
    chain through { type filter hook forward priority 0; policy drop; }
}
insert rule inet fw through tcp sport 21 meta nfproto ipv6 drop
add rule inet fw through index 0 tcp sport 21 drop
delete table asleep
"""
BRIDGED = """
table bridge fw {
    chain early { type filter hook prerouting priority dstnat; iif eth1 udp dport 22 drop; }
    chain through {
        type filter hook forward priority filter; policy drop;
        ether type arp accept
        iifname eth0 oifname eth1 tcp dport { 22, 80 } accept
        ip ttl 64 accept
        ether type ip6 udp sport 21-23 accept
    }
    chain late { type filter hook postrouting priority srcnat; oif eth0 ip saddr 10.2.0.5 drop; }
}
"""


@pytest.mark.parametrize("direction", Direction)
def test_other_hooks_and_statements(router: Router, direction: Direction) -> None:
    # nft 1.0.6 leaves the device out of an inet chain's JSON, which makes that chain unknown.
    seen = compare(router, ROUTED, mixed(direction), direction)
    assert seen["unknown"] < 40 < min(seen["passed"], seen["dropped"]), seen


def test_a_bridge(tmp_path: Path) -> None:
    with ExitStack() as stack:
        bridge = Router(stack, tmp_path, PORTS, bridged=True)
        for direction in Direction:
            seen = compare(bridge, BRIDGED, mixed(direction), direction)
            assert seen["unknown"] == 0 < min(seen["passed"], seen["dropped"]), seen


@pytest.mark.skipif(not CORPUS.name, reason="SFC_NFP_CORPUS is not set")
def test_real_files(router: Router) -> None:
    seen = Counter[str]()
    for path in sorted(CORPUS.glob("nftables/*.nft")):
        # What they expect of the machine, and priorities that only other versions take.
        script = path.read_text().replace("eth2\n", "lo\n").replace("eth3\n", "wire0\n")
        script = "add table filter\n" + script.replace(
            "output priority dstnat", "output priority 0"
        )
        script = script.replace(
            "nat hook prerouting priority -300", "nat hook prerouting priority 0"
        )
        for direction in Direction:
            seen += compare(router, script, mixed(direction), direction)
    assert seen["unknown"] < seen.total() / 2, seen
