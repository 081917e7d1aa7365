"""A short seeded run of the nftables reader under atheris. SFC_NFP_FUZZ_RUNS makes it longer."""

import json
from pathlib import Path

from campaign import fuzz

FILTER = (
    "table inet t {{ chain u {{ }}; chain c {{ type filter hook prerouting priority -9\n{}\n}}\n}}"
)
NAT = "table inet t\nchain inet t c {{ type nat hook postrouting priority srcnat; }}\ninet t c {}"
PORT = {"payload": {"protocol": "tcp", "field": "dport"}}
STATEMENTS = (
    [{"match": {"op": "!=", "left": {"&": [PORT, 3]}, "right": {"set": [{"range": [1, 2]}]}}}],
    [
        {
            "vmap": {
                "key": {"concat": [PORT, PORT]},
                "data": {"set": [[{"concat": [1, 2]}, {"drop": 0}]]},
            }
        }
    ],
    [
        {"limit": {"rate": 1}},
        {"mangle": {"key": {"meta": {"key": "mark"}}, "value": 1}},
        "jump { drop; }",
    ],
    [{"snat": {"addr": {"prefix": {"addr": "10.0.0.0", "len": 8}}, "port": 1, "flags": "random"}}],
)
SEEDS = (
    FILTER.format("ip saddr . th dport != { 10.0.0.0/8 . 1-2 } log prefix a reject with tcp reset"),
    FILTER.format("tcp flags syn / syn,ack mark & 3 < 2 mark set mark | 4 goto u\nnotrack"),
    FILTER.format('iifname vmap { "a*" : jump u, * : drop }\nct state ! new jump { return; }'),
    FILTER.format("fib daddr type local limit rate over 1/second ip6 daddr ::1/64 ip6 dscp set ef"),
    FILTER.format("ether type ip icmp type 3 drop").replace("inet", "bridge"),
    NAT.format(
        "udp sport 1 snat ip6 to [::1]:1-2 random,persistent\ninsert rule inet t c masquerade"
    ),
    NAT.format("snat ip to tcp dport map { 1 : 1.1.1.1 . 2 }\nflush chain inet t c"),
    'define a = { 1, 2 }\ntable t { set s { type mark; elements = $a; }; }\ninclude "n*"',
)


def document(statements: list[object]) -> str:
    names = {"family": "ip", "table": "t"}
    entries = [
        {"add": {"table": {"family": "ip", "name": "t"}}},
        {"chain": {**names, "name": "c", "type": "nat", "hook": "postrouting", "prio": 0}},
        {"rule": {**names, "chain": "c", "expr": statements}},
    ]
    return json.dumps({"nftables": entries}, separators=(",", ":"))


def test_bad_input_raises_only_input_error(tmp_path: Path) -> None:
    fuzz(tmp_path, "fuzz_nftables.py", (*SEEDS, *map(document, STATEMENTS)), 3000, "-max_len=600")
