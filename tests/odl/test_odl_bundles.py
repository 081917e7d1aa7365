"""A bundle that the switch refuses, or that gets no answer."""

import socket
from functools import partial

import pytest
from observing import passes, program, state, until, variant

from nfp_analyzer.plan import Move
from sfc_nfp.lab.odl.managed import PATIENCE, SWITCH, stored
from sfc_nfp.odl import link, relay
from sfc_nfp.odl.relay import Relayed
from sfc_nfp.odl.restconf import Restconf
from sfc_nfp.openflow import pipeline
from sfc_nfp.switch.client import SwitchError


def test_a_bundle_with_no_answer_loses_its_connection(odl, monkeypatch):
    direct = odl.lab.switch
    odl.apply(stored(variant(odl.lab, "fw")))
    controller = partial(direct.vsctl, "get", "Bridge", direct.bridge, "controller")
    before = controller()
    monkeypatch.setattr(relay, "_PATIENCE", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        restconf = Restconf(f"http://127.0.0.1:{silent.getsockname()[1]}", "admin", "unheard")
        with pytest.raises(SwitchError, match="timed out"):
            Relayed(direct.rundir, direct.bridge, restconf=restconf).bundle(
                ["flow delete table=200"]
            )
    assert controller() != before
    until(lambda: direct.vsctl("get-controller", direct.bridge))
    odl.until("edge", state("ACTIVE"))


def test_a_late_bundle_is_not_committed_on_the_next_connection(odl):
    direct, restconf = odl.lab.switch, odl.client.restconf
    who = {"switch": SWITCH, "datapath_id": link.datapath_id(direct)}
    relayed = partial(Relayed, direct.rundir, direct.bridge, restconf=restconf)

    def connection():
        return restconf.call("sfc-nfp-supervisor:fetch", who).get("connection", "")

    until(connection)
    old = connection()
    link.disconnect(direct)
    until(lambda: connection() not in ("", old))
    with pytest.raises(SwitchError, match="has lost the connection"):
        relayed(connection=lambda: old).bundle(["flow add table=200,actions=drop"])
    assert direct.total("flow", "table=200") == 0
    relayed(connection=connection).bundle(["flow add table=200,actions=drop"])
    assert direct.total("flow", "table=200") == 1
    direct.bundle(["flow delete table=200"])


def test_a_refused_bundle_is_an_error_and_the_old_program_runs_on(odl):
    lab, table = odl.lab, f"flow_tables:{pipeline.Table.RULES.value}=@t"
    odl.apply(stored(variant(lab, "fw", "ids", moves=[Move.MIRROR])))
    before = program(lab.switch)
    full = "--id=@t", "create", "Flow_Table", "flow_limit=0", "overflow_policy=refuse"
    lab.switch.vsctl("--", *full, "--", "set", "Bridge", lab.switch.bridge, table)
    try:
        odl.client.put(stored(variant(lab, "fw", "ids")))
        status = odl.client.settled("edge", PATIENCE)
        assert status["state"] == "ERROR"
        assert "OFPFMFC_TABLE_FULL for ADD" in status["reason"]
        assert program(lab.switch) == before
        until(lambda: passes(lab))
    finally:
        lab.switch.vsctl("clear", "Bridge", lab.switch.bridge, "flow_tables")
    odl.until("edge", state("ACTIVE"))
    assert program(lab.switch) != before


def test_a_bundle_is_all_or_nothing_wherever_it_fails(odl):
    direct = odl.lab.switch
    switch = Relayed(direct.rundir, direct.bridge, restconf=odl.client.restconf)
    flows = [f"flow add table=200,reg0={n},actions=drop" for n in range(9000)]
    for bad, code in (("actions=group:7", "BAD_OUT_GROUP"), ("table=254,actions=drop", "EPERM")):
        with pytest.raises(SwitchError, match=code):
            switch.bundle([*flows[:10], f"flow add {bad}"])
    with pytest.raises(SwitchError, match="OFPBAC_BAD_OUT_PORT"):
        switch.bundle([*flows[:10], "flow add actions=output:65281"])
    assert direct.total("flow") == 0
    switch.bundle(flows)
    assert direct.total("flow") == len(flows)
    switch.bundle(["flow delete table=200"])
