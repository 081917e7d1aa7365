"""What the datastore takes and refuses."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from observing import program, until, variant

from sfc_nfp.lab.odl.managed import PATIENCE, stored
from sfc_nfp.odl import link
from sfc_nfp.odl.restconf import Refused, Stale


def test_bad_chains_are_refused_and_change_nothing(odl):
    good = stored(variant(odl.lab, "fw", "ids")) | {"sequence": "5"}
    odl.apply(good)
    before, kept = program(odl.lab.switch), odl.client.chains()
    fw, ids = good["functions"]
    for changes, cause in (
        ({"files": [], "rules": "*filter\n-A FORWARD -j\nCOMMIT\n"}, "fw/rules:2: "),
        ({"files": [{"name": "../x", "use": "rules", "text": ""}]}, "is not a file's name"),
        ({"kind": "iptable"}, "fw: kind: unknown value"),
        ({"max_lag": 70_000}, "70000"),
        ({"log": "/tmp/log"}, "name log was not found"),
        ({"refresh": {"command": "true"}}, "name refresh was not found"),
    ):
        bad = good | {"functions": [fw | changes, ids]}
        with pytest.raises(Refused, match=re.escape(cause)):
            odl.client.put(bad)
        with pytest.raises(Refused, match=re.escape(cause)):
            odl.client.put(good | {"name": "other", "switches": ["none"]}, bad)
    with pytest.raises(Stale):
        odl.client.put(good | {"sequence": "4", "moves": ""})
    assert odl.client.chains() == kept
    assert odl.client.status("edge")["state"] == "ACTIVE"
    assert program(odl.lab.switch) == before


def test_a_long_chain_is_stored_and_one_past_the_limit_is_refused(odl):
    chain = stored(variant(odl.lab, "fw")) | {"switches": ["none"]}

    long = {"name": "long", "text": "x" * (9 << 20)}
    chain["functions"][0]["files"].append(long)
    odl.client.put(chain)
    long["text"] = "x" * (64 << 20)
    with pytest.raises(Refused, match="more than 64 MiB"):
        odl.client.put(chain)
    assert odl.client.status("edge")["state"] == "PENDING"


def test_the_last_of_quick_writes_wins_and_a_dead_planner_is_replaced(odl):
    chains = [stored(variant(odl.lab, *each)) for each in (["fw", "ids"], ["ids"], ["fw"])]
    odl.apply(chains[-1])
    wanted = program(odl.lab.switch)
    children = "ps", "-o", "pid=", "--ppid", str(odl.karaf.daemon.process.pid)
    planners = [*map(int, subprocess.check_output(children).split())]
    assert len(planners) == 2
    for each in planners:
        os.kill(each, signal.SIGKILL)
    until(lambda: not any(Path(f"/proc/{each}").exists() for each in planners))
    for number, chain in enumerate(chains * 2):
        odl.client.put(chain | {"revision": str(number)})
    assert odl.client.settled("edge", PATIENCE)["state"] == "ACTIVE"
    assert link.revisions(odl.lab.switch) == {"edge": "5"}
    assert program(odl.lab.switch) == wanted
