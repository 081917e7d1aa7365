"""The chains that the benchmarks run, with rules generated from a seed."""

import random
import sys
from collections.abc import Collection, Iterator
from ipaddress import IPv4Network
from pathlib import Path
from string import ascii_letters

import yaml

from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench import signatures

FIREWALL_RULES = 1000
STATELESS_RULES = 4560
"""As in each of OpenBox's firewalls."""
IDS_RULES = 4000
"""With those that `signatures.add_rules` adds."""
BRANCHES = 4
HOLD = 200e-6

_ELSEWHERE = IPv4Network("198.18.0.0/15")
_PORTS = (21, 22, 25, 53, 80, 110, 123, 143, 161, 443, 445, 1433, 3306, 3389, 5432, 8080)
_NAT = """\
*nat
:POSTROUTING ACCEPT [0:0]
-A POSTROUTING -s 10.1.0.0/24 -o wan -j SNAT --to-source 192.0.2.1
COMMIT
"""


def nat_firewall_ids(folder: Path, seed: int) -> Chain:
    return chain_of(folder, _nat(folder), _firewall(folder, seed), _snort(folder, seed, "ids"))


def assortment(folder: Path, seed: int, names: Collection[str]) -> Chain:
    """Those that are named of a NAT, firewalls with and without state, and an IDS."""
    firewalls = {"acl1": 100, "fw1": None, "acl2": 100, "fw2": None, "fw": None, "large": 10_000}
    functions = [_nat(folder)]
    for number, (name, count) in enumerate(firewalls.items()):
        stateful = not name.startswith("acl")
        functions.append(_firewall(folder, seed + number, name, stateful=stateful, count=count))
    functions.append(_snort(folder, seed, "ids"))
    return chain_of(folder, *(each for each in functions if each["name"] in names))


def _nat(folder: Path) -> dict[str, object]:
    (folder / "nat.rules").write_text(_NAT)
    return {
        "name": "nat",
        "kind": "iptables",
        "rules": "nat.rules",
        "interfaces": {
            "ingress": {"name": "lan", "address": "10.1.0.1/24"},
            "egress": {"name": "wan", "address": "192.0.2.1/24"},
        },
    }


def firewall_ips(folder: Path, seed: int) -> Chain:
    return chain_of(folder, _firewall(folder, seed), _snort(folder, seed, "ips"))


def two_owners(folder: Path, seed: int, *, ips: bool, early: bool = False) -> Chain:
    """Two pipelets for the same traffic: a stateless firewall, and another or an IPS."""
    functions = [
        _firewall(folder, seed + n, f"fw{n + 1}", stateful=False, early=early)
        for n in range(2 - ips)
    ]
    functions += [_snort(folder, seed, "ips")] if ips else []
    names = [f"owner{number + 1}" for number in range(len(functions))]
    for name, function in zip(names, functions, strict=True):
        (folder / name).write_text(yaml.safe_dump({"name": name, "functions": [function]}))
    path = folder / "chain.yaml"
    path.write_text(yaml.safe_dump({"name": "bench", "pipelets": names}))
    return chainfile.load(path)


def waiting_functions(folder: Path) -> Chain:
    """Synthetic: each may drop, so that a packet must wait for it, but only holds the packet."""
    function = {
        "reads": "header",
        "writes": [],
        "drops": True,
        "stateful": False,
        "latency": HOLD,
        "lab": {"command": [sys.executable, "-m", "sfc_nfp.lab.bench.hold", str(HOLD)]},
    }
    return chain_of(folder, *({"name": f"wait{n + 1}", **function} for n in range(BRANCHES)))


def firewall_rules(
    seed: int, *, stateful: bool = True, count: int | None = None, early: bool = False
) -> Iterator[str]:
    """Established traffic is accepted first, and the measured connections last, unless `early`."""
    draw = random.Random(seed)
    first = ["-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"]
    first += ["-m conntrack --ctstate INVALID -j DROP"]
    last = [f"-i inside -p {each} -m {each} --dport 5000:5299 -j ACCEPT" for each in ("tcp", "udp")]
    if not stateful:
        first = []
        last += [each.replace("inside", "outside").replace("dport", "sport") for each in last]
    if early:
        first, last = first + last, []
    yield from first
    count = count or (FIREWALL_RULES if stateful else STATELESS_RULES)
    for _ in range(count - len(first) - len(last)):
        address = _ELSEWHERE[draw.randrange(_ELSEWHERE.num_addresses)]
        network = IPv4Network((address, draw.choice((24, 28, 32, 32))), strict=False)
        protocol = draw.choice(("tcp", "tcp", "udp"))
        service = f"-p {protocol} -m {protocol} --dport {draw.choice(_PORTS)}"
        verdict = draw.choice(("ACCEPT", "ACCEPT", "DROP"))
        yield f"{draw.choice(('-s', '-d'))} {network} {service} -j {verdict}"
    yield from last


def snort_rules(seed: int, *, drops: bool) -> Iterator[str]:
    """Payload rules for well-known ports, in the syntax that Snort and Suricata share."""
    draw = random.Random(seed)

    def word() -> str:
        return "".join(draw.choices(ascii_letters, k=draw.randint(8, 24)))

    for sid in range(2_000_000, 2_000_000 + IDS_RULES - signatures.RULES):
        protocol = draw.choice(("tcp", "tcp", "tcp", "udp"))
        options = ["flow:to_server,established"] if protocol == "tcp" else []
        options += [f'content:"{word()}"' for _ in range(draw.randint(1, 3))]
        if draw.random() < 0.2:
            options.append(f'pcre:"/{word()}=[0-9a-f]{{8}}/"')
        yield (
            f"{'drop' if drops else 'alert'} {protocol} any any -> any {draw.choice(_PORTS)} "
            f'(msg:"generated"; {"; ".join(options)}; sid:{sid}; rev:1;)'
        )


def _firewall(
    folder: Path,
    seed: int,
    name: str = "fw",
    *,
    stateful: bool = True,
    count: int | None = None,
    early: bool = False,
) -> dict[str, object]:
    listed = firewall_rules(seed, stateful=stateful, count=count, early=early)
    rules = "".join(f"-A FORWARD {rule}\n" for rule in listed)
    (folder / f"{name}.rules").write_text(f"*filter\n:FORWARD DROP [0:0]\n{rules}COMMIT\n")
    interfaces = {"ingress": "inside", "egress": "outside"}
    return {"name": name, "kind": "iptables", "rules": f"{name}.rules", "interfaces": interfaces}


def _snort(folder: Path, seed: int, role: str) -> dict[str, object]:
    rules = snort_rules(seed, drops=role == "ips")
    (folder / f"{role}.rules").write_text("".join(f"{rule}\n" for rule in rules))
    return {"name": role, "kind": "snort", "rules": f"{role}.rules"}


def chain_of(folder: Path, *functions: object) -> Chain:
    path = folder / "chain.yaml"
    path.write_text(yaml.safe_dump({"name": "bench", "functions": list(functions)}))
    return chainfile.load(path)
