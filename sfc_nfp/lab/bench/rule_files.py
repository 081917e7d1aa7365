"""The rule files that `bench compile` reads: the corpus's, or else generated ones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address
from itertools import cycle, islice
from pathlib import Path
from random import Random

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.source import read_text
from sfc_nfp.lab.bench import workloads

SNORT_RULES = 30_000
_SETS = ("acl", "fw", "ipc")
_FIREWALLS = ("iptables", "nftables", "classbench")
_PORTS = ((0, 65535), (1024, 65535), (22, 22), (53, 53), (80, 80), (443, 443), (6000, 6063))
# By kind of set: how often an address is a wide prefix, and how often a source port is named.
_SHAPES = {"acl": (0.05, 0.0), "fw": (0.4, 0.3), "ipc": (0.15, 0.1)}


@dataclass(frozen=True, slots=True)
class RuleFiles:
    iptables: Path
    classbench: dict[str, tuple[Path, Path]]
    """By kind of set: 1,000 filters, and 10,000."""
    snort: Path
    firewalls: list[Path]


def from_corpus(corpus: Path, folder: Path) -> RuleFiles:
    """Copies, with an address for each MAC that was blanked out."""
    copies = {}
    for path in sorted(path for kind in _FIREWALLS for path in corpus.glob(f"{kind}/*")):
        copies[path.name] = folder / path.name
        text = read_text(path).replace("XX:XX:XX:XX:XX:XX", "02:00:00:00:00:01")
        copies[path.name].write_text(text)
    lines = read_text(corpus / "snort/snort3-community.rules").splitlines()
    rules = [line for line in lines if line.startswith("alert ")]
    try:
        sets = {kind: (copies[f"{kind}1_1k"], copies[f"{kind}1_10k"]) for kind in _SETS}
        return RuleFiles(copies["tum-2015.rules"], sets, _snort(folder, rules), [*copies.values()])
    except KeyError as error:
        raise InputError(f"the corpus lacks {error}", Origin(str(corpus))) from None


def generated(folder: Path, seed: int) -> RuleFiles:
    def written(name: str, lines: Iterator[str]) -> Path:
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
        return folder / name

    draw = Random(seed)
    dump = written("router.rules", _dump(draw, 5000))
    sets = {
        kind: (
            written(f"{kind}_1k", _filters(draw, kind, 1000)),
            written(f"{kind}_10k", _filters(draw, kind, 10_000)),
        )
        for kind in _SETS
    }
    snort = _snort(folder, list(workloads.snort_rules(seed, drops=False)))
    return RuleFiles(dump, sets, snort, [dump, *(path for pair in sets.values() for path in pair)])


def _snort(folder: Path, rules: list[str]) -> Path:
    """The rules over and over, each with a number and a pattern of its own."""
    path = folder / "many.rules"
    numbered = enumerate(islice(cycle(rules), SNORT_RULES), 1_000_000)
    path.write_text(
        "".join(
            re.sub(r"\bsid: ?\d+", f'content:"{sid}"; sid:{sid}', rule) + "\n"
            for sid, rule in numbered
        )
    )
    return path


def _dump(draw: Random, size: int) -> Iterator[str]:
    """A campus router: two chains a subnet, one of which checks its hosts' MACs."""
    subnets = range(size // 100)
    yield from ("*filter", ":FORWARD DROP [0:0]")
    yield from (f":{kind}{n} - [0:0]" for n in subnets for kind in ("from", "to"))
    yield "-A FORWARD -m state --state RELATED,ESTABLISHED -j ACCEPT"
    yield "-A FORWARD -m recent --update --seconds 60 --name banned --rsource -j DROP"
    yield from (f"-A FORWARD -s 10.{n}.0.0/16 -j from{n}" for n in subnets)
    yield from (f"-A FORWARD -d 10.{n}.0.0/16 -j to{n}" for n in subnets)
    for n in subnets:
        for host in draw.sample(range(1, 255), 24):
            rule = f"-A from{n} -s 10.{n}.0.{host}/32"
            yield f"{rule} -m mac --mac-source 02:00:00:00:{n:02x}:{host:02x} -j RETURN"
            yield f"{rule} -j DROP"
        for _ in range(50):
            protocol, (low, high) = draw.choice(("tcp", "udp")), draw.choice(_PORTS[1:])
            ends = f"-s 10.{draw.choice(subnets)}.0.0/16 -d 10.{n}.0.{draw.randrange(1, 255)}/32"
            yield f"-A to{n} {ends} -p {protocol} -m {protocol} --dport {low}:{high} -j ACCEPT"
    yield "COMMIT"


def _filters(draw: Random, kind: str, size: int) -> Iterator[str]:
    wide, source_ports = _SHAPES[kind]
    sites = [draw.getrandbits(16) << 16 for _ in range(size // 50)]

    def prefix(*, narrow: bool) -> tuple[str, int]:
        length = draw.choice((24, 28, 32, 32) if narrow or draw.random() > wide else (0, 8, 16))
        address = (draw.choice(sites) | draw.getrandbits(16)) >> 32 - length << 32 - length
        return f"{IPv4Address(address)}/{length}", length

    for _ in range(size):
        source, length = prefix(narrow=False)
        destination, _ = prefix(narrow=length < 24)
        ports = draw.choice(_PORTS) if draw.random() < source_ports else _PORTS[0]
        ranges = (f"{low} : {high}" for low, high in (ports, draw.choice(_PORTS)))
        protocol = draw.choice(("0x06/0xFF", "0x11/0xFF"))
        yield "\t".join((f"@{source}", destination, *ranges, protocol, "0x0000/0x0000"))
