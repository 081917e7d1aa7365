"""Chains through a real Karaf, on the real switch."""

import base64
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import time
from argparse import Namespace
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import pytest

from nfp_analyzer.match_syntax import parse_match
from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.lab import supervised
from sfc_nfp.lab.bench.witness import Stream, witness
from sfc_nfp.lab.hosts import MTU, Cluster
from sfc_nfp.lab.odl import certificates, managed
from sfc_nfp.lab.odl.karaf import Karaf
from sfc_nfp.lab.odl.managed import PATIENCE, Managed, stored
from sfc_nfp.lab.verify.report import verify
from sfc_nfp.lab.vswitch import SwitchOptions
from sfc_nfp.odl import link, model, relay
from sfc_nfp.odl.client import Client
from sfc_nfp.odl.follower import Follower
from sfc_nfp.odl.relay import Relayed, finishing
from sfc_nfp.odl.restconf import Refused, Restconf, Stale, Unreachable
from sfc_nfp.openflow import pipeline
from sfc_nfp.settings import load as load_settings
from sfc_nfp.switch import bridge
from sfc_nfp.switch.apply import apply, delete
from sfc_nfp.switch.client import SwitchError
from sfc_nfp.switch.lock import only_writer

ROOT = Path(__file__).parents[2]
EVENT = "(urn:sfc-nfp:chains?revision=2027-01-04)chain-event"
BRIDGED = ("fw", "marker", "ids", "ips")
STREAMS = Stream(5001, allowed=True), Stream(69, allowed=False), Stream(5071, allowed=False)
PIPELET = """
name: %s
classifier: %s
ports: {ingress: client, egress: server}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    ports: {ingress: fw-in, egress: fw-out}
"""
PLACED = {
    "chain.yaml": "name: wide\npipelets: [calls.yaml, streams.yaml]\n",
    "calls.yaml": PIPELET % ("calls", "udp"),
    "streams.yaml": PIPELET % ("streams", "tcp"),
    "fw.rules": "*filter\n-A FORWARD -p udp --dport 69 -j DROP\nCOMMIT\n",
    "placement.yaml": f"""
policy: chain.yaml
mtu: {MTU}
hosts: {{a: 198.18.0.1, b: 198.18.0.2}}
ends: {{ingress: a, egress: a}}
functions: {{fw: {{fw-in: b}}}}
""",
}


def variant(lab, *functions, **settings):
    chain = lab.variant(only=functions or None, **settings)
    lab._route(chain.policy.functions)
    return chain


def program(switch):
    flows = switch.ofctl("dump-flows", "--no-stats", pipeline.written_cookies(None))
    return sorted(flows.splitlines()), sorted(switch.ofctl("dump-groups").splitlines()[1:])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def passes(lab, port=5010, seconds=0.5):
    with (
        lab.server.namespace.socket(kind=socket.SOCK_DGRAM) as server,
        lab.client.namespace.socket(kind=socket.SOCK_DGRAM) as client,
    ):
        server.bind(("", port))
        server.settimeout(seconds)
        client.sendto(b"hello", (str(lab.target()), port))
        try:
            return server.recv(64) == b"hello"
        except TimeoutError:
            return False


def state(name):
    return lambda status: status.get("state") == name


def greeting(odl, place, *key):
    """The first byte that a TLS client gets there, with that certificate and key or with none."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if key:
        context.load_cert_chain(*key)
    with odl.karaf.namespace.socket() as plain:
        plain.settimeout(PATIENCE)
        plain.connect(place)
        with context.wrap_socket(plain) as secured:
            try:
                return secured.recv(1)
            except (ssl.SSLError, ConnectionError):
                return b""


def command(odl, *words):
    words = supervised.command(odl.lab, *words, "--odl", odl.karaf.options.url)
    settings = (f"{key}={value}" for key, value in odl.environment.items())
    inside = "nsenter", f"--net={odl.karaf.namespace.path}", "env", *settings
    return subprocess.run([*inside, *words], capture_output=True, text=True, timeout=2 * PATIENCE)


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


def test_the_manuals_commands(odl, capfd):
    text = (ROOT / "docs/opendaylight.md").read_text()
    variant(odl.lab, "fw", "ids")
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    assert odl.shell(["timeout", str(2 * PATIENCE), "bash", "-ec", script]) == 0
    rest = capfd.readouterr().out
    for words in ("201", "ACTIVE", "200 OK", "mirrored", "verdict", "ids/rules:1", "400", "204"):
        assert f"`{words}`" in text
        assert words in rest
        rest = rest.partition(words)[2]
    odl.until("web", lambda status: not status)
    assert program(odl.lab.switch) == ([], [])


def test_only_loopback_listens_and_no_default_password_works(odl):
    namespace = odl.karaf.namespace
    listening = namespace.run(
        "ss", "--no-header", "--listening", "--numeric", "--tcp", "--udp", "-p"
    )
    places = [each.split()[4] for each in listening.splitlines() if '"java"' in each]
    assert all("127.0.0.1" in each for each in places), places
    assert sorted(int(each.rpartition(":")[2]) for each in places) == [2550, 6653, 8181, 8182]
    for place in (
        "8181/rests/data",
        "8182/restconf/data",
        "8181/jolokia/version",
        "8181/auth/v1/users",
    ):
        for login in ((), ("-u", "admin:admin"), ("-u", "karaf:karaf")):
            shown = "-so", "/dev/null", "-w", "%{http_code}"
            assert namespace.run("curl", *shown, *login, f"http://127.0.0.1:{place}") == "401"


def test_the_cluster_port_speaks_tls_and_hangs_up_on_a_stranger(odl):
    assert greeting(odl, ("127.0.0.1", 2550)) == b""


@pytest.mark.parametrize(
    ("functions", "settings", "moves"),
    [
        ((), {}, {"offload", "mirror"}),
        (BRIDGED, {"moves": [Move.JOIN], "speculate": True}, {"join"}),
        (("marker", "ids"), {"authoritative": ["marker"], "moves": [Move.SKIP]}, {"skip"}),
    ],
)
def test_it_holds_the_program_of_a_direct_apply(odl, functions, settings, moves):
    chain, switch = variant(odl.lab, *functions, **settings), odl.lab.switch
    record = apply(switch, chain).record
    assert moves <= {move for each in record.functions.values() for move in each.moves}
    direct = program(switch)
    delete(switch, "edge")
    odl.apply(stored(chain))
    assert program(switch) == direct
    until(lambda: passes(odl.lab))


def test_verify_agrees_with_serial(odl, monkeypatch):
    lab = odl.lab

    def through_odl(chain, **_):
        odl.delete("edge")
        # `verify` ends the IDS to read its alerts.
        lab.reset()
        odl.apply(stored(chain))
        lab.vswitch.drop_cached_flows()
        return apply(lab.switch, chain, dry_run=True, explain=True)

    monkeypatch.setattr(lab, "apply", through_odl)
    report = verify(lab, variant(lab, "fw", "ids"))
    lab.reset()
    assert (report.packet_differences, report.missing_alerts, report.extra_alerts) == ([], [], [])
    assert report.planned.total("offloaded") > 0
    assert report.planned.total("mirrored") > 0
    assert 0 < report.planned.run.delivered < report.planned.run.sent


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


def test_the_commands(odl):
    chain = ROOT / "examples/tutorial/chain.yaml"
    done = command(odl, "apply", chain, "--switch", managed.SWITCH)
    assert (done.returncode, done.stdout) == (0, "web: ACTIVE\n"), done.stderr
    odl.until("web", lambda status: "counters" in status["switch"][0])
    done = command(odl, "status")
    assert re.search(r"On lab: ACTIVE, [\d,]+ flows", done.stdout), done.stderr
    done = command(odl, "apply", ROOT / "examples/edge/chain.yaml")
    assert done.returncode == 1
    assert re.match(r"edge: ERROR \(lab: .*office", done.stdout)
    assert command(odl, "delete", "web").stdout == "web: deleted\n"
    assert program(odl.lab.switch) == ([], [])
    done = command(odl, "status", "web")
    assert (done.returncode, done.stderr) == (2, "sfc-nfp: OpenDaylight has no chain web\n")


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


def test_a_chain_deleted_while_the_supervisor_is_away_goes_and_a_local_one_stays(odl):
    lab = odl.lab
    odl.apply(stored(variant(lab, "fw")) | {"classifier": ["udp"]})
    odl.supervisor.stop()
    local = lab.variant(only=["ids"])
    tcp = parse_match("tcp", local.origin)
    apply(lab.switch, replace(local, policy=replace(local.policy, name="local", classifier=tcp)))
    odl.client.delete("edge")
    assert odl.client.status("edge")["state"] == "DELETING"
    odl.supervise()
    odl.until("edge", lambda status: not status)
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


def test_a_merged_policy_runs_on_two_hosts_over_tls(started, tmp_path):
    """The last, since it ends the shared Karaf and takes its datastore."""
    started.client.put(stored(variant(started.lab, "fw")) | {"switches": ["none"]})
    started.supervisor.stop()
    started.karaf.stop(signal.SIGTERM)
    for name, text in PLACED.items():
        (tmp_path / name).write_text(text)
    placement, keys, address = tmp_path / "placement.yaml", tmp_path / "keys", "198.18.0.1"
    options = replace(started.karaf.options, address=address, openflow_address=address)
    with Cluster(chainfile.load(placement), SwitchOptions(mtu=MTU)) as lab:
        karaf = Karaf(lab.hosts["a"].namespace, certificates.secure(options, keys))
        karaf.namespace.ip(["link set lo up"])
        karaf.start()
        karaf.wait_ready()
        assert list(karaf.client.chains()) == ["edge"]
        hosts = [Managed(lab, karaf, name, each) for name, each in lab.hosts.items()]
        for host, each in zip(hosts, lab.vswitches, strict=True):
            certificates.give(each.switch, keys)
            host.supervise()
        odl = hosts[0]
        assert {each["name"] for each in odl.apply(model.read(placement))["switch"]} == {"a", "b"}
        until(lambda: passes(lab))
        assert not passes(lab, 69)
        odl.delete("wide")
        for host, each in zip(hosts, lab.vswitches, strict=True):
            host.check()
            assert f"ssl:{address}:6653" in each.switch.vsctl("get-controller", each.switch.bridge)
            assert program(each.switch) == ([], [])
            assert "@" not in each.switch.vsctl("list-ports", each.switch.bridge)
        assert greeting(odl, (address, 6653), keys / "switch.pem", keys / "switch.key")
        assert greeting(odl, (address, 6653)) == b""
        for changes, cause in (
            ({"ca_file": ""}, "certificate"),
            # The same address, by a name that the certificate lacks.
            ({"url": f"https://{int(ip_address(address))}:8181"}, "mismatch"),
        ):
            with pytest.raises(Unreachable, match=cause):
                replace(odl.client.restconf, **changes).request("GET", "data/sfc-nfp:chains")
        plain = (
            "curl",
            "-so",
            "/dev/null",
            "-w",
            "%{http_code}",
            f"http://{address}:8181/rests/data",
        )
        assert karaf.namespace.run(*plain, check=False) in ("000", "400")
