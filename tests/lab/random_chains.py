"""Seeded chains of NATs, firewalls, IDSs, IPSs and plain wires, with their rule files."""

from random import Random
from typing import Any

import yaml

_NETWORKS = {
    4: ("10.1.0.0/24", "10.1.0.8/30", "198.51.100.0/25", "192.0.2.0/24", "203.0.113.0/24"),
    6: ("fd00:1::/64", "fd00:1::10/127", "2001:db8:2::/64", "2001:db8:1::/64", "2001:db8:9::/48"),
}
_PORTS = ("22", "53", "80", "443", "1000:2000", "8080")
_STATES = "-m conntrack --ctstate"


def random_chain(seed: int) -> tuple[str, dict[str, str]]:
    """The chain file, and the rule files by name."""
    random = Random(seed)
    files: dict[str, str] = {}
    functions = []
    for number in range(1, random.randint(2, 6) + 1):
        make = random.choice((_nat, _firewall, _firewall, _ids, _ips, _role))
        function = {"name": f"{make.__name__[1:]}{number}"}
        function |= make(random, number)
        if texts := function.pop("texts", None):
            named = {f"{function['name']}.{suffix}": text for suffix, text in texts.items()}
            files |= named
            function["rules"] = list(named)
        functions.append(function)
    moves = ["mirror", "join", "skip", *["offload"] * (random.random() < 0.6)]
    chain = {"name": f"random{seed}", "moves": moves, "speculate": random.random() < 0.5}
    return yaml.safe_dump(chain | {"functions": functions}, sort_keys=False), files


def _netfilter(random: Random, texts: dict[str, str], modes: tuple[str, ...]) -> dict[str, Any]:
    return {
        "kind": "iptables",
        "mode": random.choice(modes),
        "interfaces": {"ingress": "lan", "egress": "wan"},
        "authoritative": random.random() < 0.8,
        "texts": texts,
    }


def _nat(random: Random, number: int) -> dict[str, Any]:
    style = random.choice(("SNAT", "range", "MASQUERADE"))

    def table(version: int) -> str:
        address = f"192.0.2.{number}" if version == 4 else f"[2001:db8:1::{number}]"
        rules = [
            "-j MASQUERADE" if style == "MASQUERADE" else f"-j SNAT --to {address.strip('[]')}"
        ]
        if style == "range":
            rules.insert(0, f"-p udp -j SNAT --to {address}:4000-9000")
        return "".join(["*nat\n", *(f"-A POSTROUTING -o wan {r}\n" for r in rules), "COMMIT\n"])

    return _netfilter(random, {f"v{each}": table(each) for each in _NETWORKS}, ("routed",))


def _firewall(random: Random, _number: int) -> dict[str, Any]:
    stateful = random.random() < 0.5
    policy = random.choice(("ACCEPT", "ACCEPT", "DROP"))

    def rule(version: int) -> str:
        words = []
        if random.random() < 0.4:
            words += [random.choice(("-s", "-d", "! -s")), random.choice(_NETWORKS[version])]
        protocol = random.choice(("tcp", "udp"))
        words += ["-p", protocol, "--dport", random.choice(_PORTS)]
        return " ".join([*words, "-j", random.choice(("ACCEPT", "DROP", "DROP", "REJECT"))])

    def table(version: int) -> str:
        rules = [f"{_STATES} ESTABLISHED,RELATED -j ACCEPT"] * stateful
        rules += [rule(version) for _ in range(random.randint(1, 4))]
        rules += [f"-p {each} -j ACCEPT" for each in ("tcp", "udp") if policy == "DROP"]
        lines = ["*filter", f":FORWARD {policy} [0:0]", *(f"-A FORWARD {r}" for r in rules)]
        return "\n".join([*lines, "COMMIT\n"])

    texts = {f"v{each}": table(each) for each in _NETWORKS}
    return _netfilter(random, texts, ("routed", "bridged"))


def _signatures(random: Random, number: int, action: str) -> dict[str, str]:
    rules = [
        f"{action} {protocol} any any -> any {random.choice(_PORTS)} "
        f'(msg:"bait"; content:"bait-{number}-{protocol}"; sid:{1000 * number + index};)\n'
        for index, protocol in enumerate(("tcp", "udp"))
    ]
    return {"rules": "".join(rules)}


def _ids(random: Random, number: int) -> dict[str, Any]:
    return {
        "kind": "snort",
        "max_lag": random.choice((0, 64, 1024)),
        "texts": _signatures(random, number, "alert"),
    }


def _ips(random: Random, number: int) -> dict[str, Any]:
    return {
        "kind": "snort",
        "authoritative": random.random() < 0.7,
        "texts": _signatures(random, number, "drop"),
    }


def _role(random: Random, _number: int) -> dict[str, Any]:
    return random.choice(
        (
            {"kind": "probe"},
            {"kind": "probe", "mode": "tap"},
            {"kind": "dpi", "max_lag": 0},
            {"kind": "dpi", "watches": "tcp,tp_dst=80"},
            {"kind": "vpn"},
            {"reads": ["header"], "writes": [], "drops": True, "stateful": False},
        )
    ).copy()
