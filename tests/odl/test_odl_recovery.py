"""Faults and restarts of the supervisor, the switch and Karaf."""

import subprocess
import time
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest
from observing import BRIDGED, passes, program, state, until, variant

from nfp_analyzer.match_syntax import parse_match
from sfc_nfp.lab import supervised
from sfc_nfp.lab.bench.witness import Stream, witness
from sfc_nfp.lab.odl import managed
from sfc_nfp.lab.odl.managed import PATIENCE, stored
from sfc_nfp.odl import model
from sfc_nfp.odl.client import Client
from sfc_nfp.odl.follower import Follower
from sfc_nfp.odl.relay import Relayed, finishing
from sfc_nfp.odl.restconf import Restconf
from sfc_nfp.settings import load as load_settings
from sfc_nfp.switch import bridge
from sfc_nfp.switch.apply import apply, delete
from sfc_nfp.switch.client import SwitchError
from sfc_nfp.switch.lock import only_writer

STREAMS = Stream(5001, allowed=True), Stream(69, allowed=False), Stream(5071, allowed=False)


def test_a_fault_in_one_chain_is_its_error_and_holds_up_no_other(odl, monkeypatch, tmp_path):
    good, load = stored(variant(odl.lab, "fw")), model.load
    monkeypatch.setattr(model, "load", lambda c, s: load(c, s) if c["name"] == "edge" else {}[s])
    odl.supervisor.stop()
    try:
        odl.client.put(good, good | {"name": "faulty"})
        own = replace(load_settings(Namespace()), state_path=tmp_path, odl_switch=managed.SWITCH)
        client = Client(Restconf(odl.karaf.options.url, "admin", odl.karaf.password))
        with ExitStack() as stack:
            # Its threads take the namespace of the one that starts them.
            follower = Follower(odl.lab.switch, own, client)
            odl.karaf.namespace.call(partial(stack.enter_context, follower))
            until(lambda: odl.client.status("edge")["state"] == "ACTIVE")
            assert "unexpected KeyError" in odl.client.settled("faulty", PATIENCE)["reason"]
    finally:
        odl.client.delete("faulty")
        odl.supervise()


def test_it_puts_back_what_the_switch_loses(odl):
    lab = odl.lab
    odl.apply(stored(variant(lab, "fw", "ids")))
    before = program(lab.switch)
    done = subprocess.run(supervised.command(lab, "delete", "edge"), capture_output=True)
    assert done.returncode == 0
    until(lambda: program(lab.switch) == before)
    with only_writer(lab.switch):
        lab.vswitch.daemon.stop()
        odl.until("edge", lambda status: "waits for the switch" in status.get("reason", ""))
        lab.vswitch.restart()
    until(lambda: program(lab.switch) == before)
    odl.until("edge", state("ACTIVE"))
    until(lambda: passes(lab))


def test_chains_deleted_while_the_supervisor_is_away_go_and_a_local_one_stays(odl):
    lab = odl.lab
    odl.apply(stored(variant(lab, "fw")) | {"classifier": ["udp"]})
    odl.apply(stored(variant(lab, "marker")) | {"name": "two", "classifier": ["sctp"]})
    odl.supervisor.stop()
    local = lab.variant(only=["ids"])
    tcp = parse_match("tcp", local.origin)
    apply(lab.switch, replace(local, policy=replace(local.policy, name="local", classifier=tcp)))
    odl.client.delete("edge")
    odl.client.delete("two")
    assert odl.client.status("edge")["state"] == "DELETING"
    odl.supervise()
    until(lambda: not odl.client.statuses())
    assert list(bridge.read(lab.switch).records) == ["local"]
    delete(lab.switch, "local")


def test_updates_and_a_restart_lose_and_leak_nothing(odl):
    lab = odl.lab
    serial = stored(variant(lab, *BRIDGED, moves=()))
    planned = stored(variant(lab, *BRIDGED))
    odl.apply(serial)
    with witness(lab, STREAMS, rate=150, connections=0) as traffic:
        since = time.time()
        until(lambda: traffic.flowing(since))
        traffic.tally(0)
        odl.apply(planned)
        before = program(lab.switch)
        odl.karaf.stop()
        switch = Relayed(lab.switch.rundir, lab.switch.bridge, restconf=odl.client.restconf)
        with pytest.raises(SwitchError, match="cannot reach OpenDaylight"):
            switch.bundle(["flow add table=200,actions=drop"])
        warnings = []
        with finishing(warnings.append):
            switch.bundle(["flow add table=200,actions=drop"])
            assert switch.total("flow", "table=200") == 1
            switch.bundle(["flow delete table=200"])
        assert len(warnings) == 1
        assert not lab.switch.vsctl("get-controller", switch.bridge)
        odl.restart()
        odl.until("edge", state("ACTIVE"))
        assert program(lab.switch) == before
        odl.apply(planned | {"functions": planned["functions"][::-1]})
        tally = traffic.tally(PATIENCE)
    assert tally.sent > 0
    assert (tally.lost, tally.bypassed) == ([], [])
