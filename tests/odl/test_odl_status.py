"""What OpenDaylight tells of a chain: its status and its notifications."""

import base64
import json
import time
from contextlib import closing, contextmanager
from dataclasses import replace

from observing import passes, state, until, variant

from sfc_nfp.lab.odl import managed
from sfc_nfp.lab.odl.managed import PATIENCE, stored
from sfc_nfp.odl import link

EVENT = "(urn:sfc-nfp:chains?revision=2027-01-04)chain-event"


@contextmanager
def events(odl):
    """Gives a function that reads on to the next event with these leaves."""
    restconf = odl.client.restconf
    wanted = {"notifications": [EVENT]}
    [name] = restconf.call("sal-remote:create-notification-stream", wanted).values()
    login = base64.b64encode(f"admin:{restconf.password}".encode()).decode()
    with closing(replace(restconf, timeout=PATIENCE).connect()) as connection:
        headers = {"Authorization": f"Basic {login}", "Accept": "text/event-stream"}
        connection.request("GET", f"/rests/streams/json/{name}", headers=headers)
        stream = connection.getresponse()
        assert stream.status == 200

        def expect(**leaves):
            deadline = time.monotonic() + PATIENCE
            for line in stream:
                assert time.monotonic() < deadline
                if line.startswith(b"data:"):
                    [notification] = json.loads(line[5:]).values()
                    event = notification["sfc-nfp:chain-event"]
                    if leaves.items() <= event.items():
                        return event
            raise AssertionError("the stream has ended")

        yield expect


def test_status_has_the_plan_sizing_and_counters(odl):
    chain = stored(variant(odl.lab, "fw", "ids")) | {"arrival_rate": "150000", "revision": "r1"}
    chain["functions"][1]["service_rate"] = "90000"
    assert odl.apply(chain)["revision"] == "r1"
    assert link.revisions(odl.lab.switch) == {"edge": "r1"}
    until(lambda: passes(odl.lab))

    def complete(status):
        [switch] = status["switch"]
        return "plan" in switch and int(switch.get("counters", {}).get("entered", 0))

    [switch] = odl.until("edge", complete)["switch"]
    assert any(each.get("mirrored") == ["ids"] for each in switch["plan"]["classes"])
    assert switch["sizing"][0]["workers"] >= 2
    assert odl.client.plan(chain) == {key: switch[key] for key in ("plan", "sizing")}


def test_failover_and_its_notifications(odl):
    lab, primary = odl.lab, odl.lab.instances["ips"][0]
    with events(odl) as expect:
        odl.apply(stored(variant(lab, "ips")))
        expect(chain="edge", kind="state", state="ACTIVE")
        primary.unplug(lab.vswitch)
        try:
            assert primary.name in expect(kind="failover", switch=managed.SWITCH)["text"]
            assert primary.name in odl.until("edge", state("DEGRADED"))["reason"]
            until(lambda: passes(lab))
            assert not passes(lab, 5071)
        finally:
            primary.revive()
        odl.until("edge", state("ACTIVE"))


def test_a_function_inside_the_switch_raises_alerts(odl):
    chain = stored(variant(odl.lab, "fw"))
    patterns = {"name": "words", "text": "hello\n"}
    params = [{"name": "literals_file", "value": "words"}]
    chain["functions"].append({"name": "dpi", "kind": "dpi", "params": params, "files": [patterns]})
    with events(odl) as expect:
        odl.apply(chain)
        until(lambda: passes(odl.lab))
        assert "dpi" in expect(chain="edge", kind="alert")["text"]


def test_short_chains_that_are_planned_together_each_show_their_own_plan(odl):
    ends = {"ports": stored(variant(odl.lab, "fw"))["ports"]}
    kinds = {"udp": "one", "tcp": "two"}
    odl.client.put(
        *(
            ends | {"name": match, "classifier": [match], "functions": [{"name": n, "kind": "dos"}]}
            for match, n in kinds.items()
        )
    )
    for chain, function in kinds.items():
        [switch] = odl.until(chain, lambda status: "plan" in status["switch"][0])["switch"]
        assert switch["plan"]["order"] == [function]
