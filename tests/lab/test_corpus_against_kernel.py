"""`trace --idle` against netfilter on real dumps, from the folder that SFC_NFP_CORPUS names.

Each dump becomes a router with a VLAN for every interface that it names. The packets are aimed at
the edges of the rules as the reader understands them.
"""

import os
import re
from collections import Counter
from contextlib import ExitStack
from ipaddress import ip_interface, ip_network
from pathlib import Path
from random import Random

import pytest
from kernel_router import Router, header

from nfp_analyzer.fields import Direction, Family, Field
from nfp_analyzer.function import Interface, Route, Sides
from nfp_analyzer.literals import format_value
from nfp_analyzer.match import Match, Packet
from nfp_analyzer.match_syntax import first_state
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import Verdict, trace, tracer
from traced import function

CORPUS = Path(os.environ.get("SFC_NFP_CORPUS", ""))
NOT_LOADED = ("blocklist-server", "kube-proxy", "qubes", "serverfault-759927", "ugent")
"""iptables-restore refuses them: they are damaged, or lack their ipsets."""
DUMPS = [path for path in sorted(CORPUS.glob("iptables/*.rules")) if path.stem not in NOT_LOADED]
PACKETS = int(os.environ.get("SFC_NFP_CORPUS_PACKETS", 150))

pytestmark = pytest.mark.skipif(not CORPUS.name, reason="SFC_NFP_CORPUS is not set")


def loadable(path: Path) -> str:
    """With a MAC for each that was blanked out, and without helpers that a kernel may lack."""
    text = re.sub(r"XX(:XX){5}", "02:00:00:00:00:99", path.read_text(errors="replace"))
    return re.sub(r"(?m)^-A .* -j CT --helper (?!ftp\b).*", "", text)


def sides_of(text: str) -> Sides:
    """Routes are guessed from rules with `-d` and `-o`. Each side has half of all the rest."""
    names = [name.replace("+", "0") for name in re.findall(r" -[io] (?!lo\b)(\S+)", text)]
    routes: dict[str, str] = {}
    for network, name in re.findall(r" -d (\S+/\d+)(?: -i \S+)? -o (\S+)", text):
        if not ip_network(network).is_multicast and ip_network(network).num_addresses > 1:
            routes.setdefault(network, name)
    names = sorted(
        dict.fromkeys([*names, "spare0", "spare1"]), key=lambda name: name in routes.values()
    )
    defaults = {0: ["0.0.0.0/1", "::/1"], 1: ["128.0.0.0/1", "8000::/1"]}
    interfaces = [
        Interface(
            name,
            (ip_interface(f"198.18.{n}.1/24"), ip_interface(f"fd18:{n}::1/64")),
            vlan=n + 1,
            routes=tuple(
                Route(ip_network(to))
                for to in [*defaults.get(n, []), *(to for to in routes if routes[to] == name)]
            ),
        )
        for n, name in enumerate(names)
    ]
    return Sides(tuple(interfaces[0::2]), tuple(interfaces[1::2]))


def aimed(rng: Random, family: Family, matches: list[Match], sides: Sides) -> Packet:
    prefix = 0xC613 << 16 if family is Family.IPV4 else 0x20010DB8 << 96
    packet = {
        Field.DIRECTION: rng.randrange(2),
        Field.NW_PROTO: rng.choice((6, 17, family.icmp)),
        family.source: rng.choice((prefix, prefix >> 1)) + rng.randrange(1, 999),
        family.destination: rng.choice((prefix, prefix >> 1)) + rng.randrange(1, 999),
        Field.TP_SRC: rng.randrange(1024, 65536),
        Field.TP_DST: rng.choice((22, 53, 80, 443)),
        Field.TCP_FLAGS: rng.choice((2, 2, 2, 2, 16, 4)),
        Field.ICMP_TYPE: 8 if family is Family.IPV4 else 128,
    }
    for match in rng.choices(matches, k=2):
        for field, values in match.items():
            low, high = rng.choice(values)
            edges = (low, high) * 5 + (max(low - 1, 0), min(high + 1, field.top))
            packet[field] = rng.choice(edges) if rng.random() < 0.9 or field not in packet else low
    entering = sides.entering(Direction(packet[Field.DIRECTION]))
    if packet.get(Field.VLAN) not in [each.vlan for each in entering]:
        packet[Field.VLAN] = rng.choice(entering).vlan or 0
    ports, icmp = (Field.TP_SRC, Field.TP_DST), (Field.ICMP_TYPE, Field.ICMP_CODE)
    kept = {6: (*ports, Field.TCP_FLAGS), 17: ports, family.icmp: icmp}
    if packet[Field.NW_PROTO] not in kept:
        packet[Field.NW_PROTO] = 17
    for field in {*ports, *icmp, Field.TCP_FLAGS} - {*kept[packet[Field.NW_PROTO]]}:
        packet.pop(field, None)
    packet |= {Field.FAMILY: family, Field.FRAGMENT: 0, Field.NW_TTL: 64}
    return packet | {Field.CT_STATE: first_state(packet)}


def spelt(packet: Packet) -> str:
    return ",".join(f"{field}={format_value(field, value)}" for field, value in packet.items())


@pytest.mark.parametrize("path", DUMPS, ids=lambda path: path.stem)
def test_no_sure_verdict_is_wrong(path: Path, tmp_path: Path) -> None:
    text = loadable(path)
    # No rate limit may be reached.
    text = re.sub(r"(--limit|--hashlimit(?:-upto|-above)?) \S+", r"\1 10000/sec", text)
    text = re.sub(r"(-burst) \d+", r"\1 10000", text)
    sides = sides_of(text)
    firewall = function(tmp_path, text, sides=sides)
    assert firewall.behaviour
    rng, policy = Random(path.name), Policy("chain", (firewall,))
    matches = [match for rule in firewall.behaviour.rules() for match in rule.matches] or [{}]
    (family,) = firewall.behaviour.families
    # Most packets are dropped, so half are picked from many for not being so.
    drawn = [aimed(rng, family, matches, sides) for _ in range(PACKETS * 8)]
    follow = tracer(policy, idle=True)
    drawn.sort(key=lambda each: follow(each).verdict != "accept")
    packets = drawn[: PACKETS // 2] + drawn[-PACKETS // 2 :]
    with ExitStack() as stack:
        router = Router(stack, tmp_path, sides)
        router.load(text, 6 if family is Family.IPV6 else 4)
        arrived = router.forward(packets)
    verdicts: Counter[str] = Counter()
    for sent, came in zip(packets, arrived, strict=True):
        traced = follow(sent)
        verdicts[traced.verdict] += 1
        settled = came and {f: value for f, value in came.items() if f not in traced.unsettled}
        expected = header(traced.packet) if traced.verdict is Verdict.ACCEPT else None
        if traced.verdict is not Verdict.UNKNOWN and expected != header(settled):
            steps = [step.text for step in trace(policy, sent, idle=True).steps]
            pytest.fail(f"{spelt(sent)} came out as {spelt(came or {})}; {traced.verdict} {steps}")
    print(path.stem, dict(verdicts))
    assert verdicts["accept"] + verdicts["drop"] > PACKETS / 4
