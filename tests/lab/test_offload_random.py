"""Seeded random rule sets: the switch in netfilter's place, against netfilter."""

import os
from random import Random

import pytest

from nfp_analyzer.plan import Move
from random_rules import Dialect, random_rules
from sfc_nfp.lab.verify.report import verify
from traced import share_every_set

FIRST = int(os.environ.get("SFC_NFP_SEED", "0"))
SEEDS = int(os.environ.get("SFC_NFP_SEEDS", "3"))


@pytest.mark.parametrize(
    ("seed", "shared"), [*((seed, False) for seed in range(FIRST, FIRST + SEEDS)), (FIRST, True)]
)
def test_random_rules(seed, shared, write_chain, start_lab, monkeypatch):
    if shared:
        share_every_set(monkeypatch)
    rng = Random(seed)
    mode, version, tables = [
        ("routed", 4, ("raw", "mangle", "nat", "filter")),
        ("routed", 6, ("mangle", "filter")),
        ("bridged", 4, ("filter",)),
    ][seed % 3]
    names = ("eth0", "eth1") if mode == "routed" else ("left", "right")
    dialect = Dialect(version, tables, names, state=seed % 2 == 0, effects=seed % 4 > 1)
    chain = write_chain(
        f"""
        name: random
        functions:
          - name: fw
            kind: iptables
            mode: {mode}
            rules: fw.rules
            interfaces: {{ingress: {names[0]}, egress: {names[1]}}}
            authoritative: true
        """,
        {"fw.rules": random_rules(rng, dialect).text},
    )
    report = verify(start_lab(chain), seed=seed)
    assert [(report.title(each), each) for each in report.packet_differences] == []
    if any(hop.offload for hop in report.planned.plan.hops):
        assert report.moves[Move.OFFLOAD] + report.planned.total("denied")
