"""`place`, and the files that it writes for the hosts."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from nfp_analyzer.errors import InputError
from nfp_analyzer.match_syntax import parse_match
from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from sfc_nfp.hosts import parts, rates

PIPELET = Path(__file__).parents[2] / "examples/pipelet"
CHAIN = """name: line
ports: {ingress: up, egress: down}
arrival_rate: 1000
functions:
  - {name: one, service_rate: 2500, ports: {ingress: one-in, egress: one-out}}
  - {name: two, service_rate: 1100, ports: {ingress: two-in, egress: two-out}}
"""
STORED = """policy: chain.yaml
mtu: 1500
hosts: {a: 192.0.2.1, b: 192.0.2.2, c: 192.0.2.3}
ends: {ingress: a, egress: b}
functions: {one: {one-in: a}, two: {two-in: b, two-in-2: c}}
"""
JOINED = """name: joined
arrival_rate: 10
functions:
  - {name: first}
  - {name: left, reads: [nw_src], writes: [], stateful: false, answers: false, latency: 0.001}
  - {name: right, reads: [nw_dst], writes: [], stateful: false, answers: false, latency: 0.001}
"""


def hosts(*more: str) -> str:
    ends = (", ends: [ingress]", ", ends: [egress]", *[""] * len(more))
    rows = (
        f"  - {{name: {'abc'[n]}, address: 192.0.2.{n + 1}, {each}{ends[n]}}}\n"
        for n, each in enumerate(more)
    )
    return "hosts:\n" + "".join(rows)


@pytest.fixture
def place(tmp_path, capsys, monkeypatch):
    """Gives the JSON report, or else the error."""
    monkeypatch.chdir(tmp_path)

    def run(chain, machines, *options):
        Path("chain.yaml").write_text(chain)
        Path("hosts.yaml").write_text(machines)
        status = main(["place", "chain.yaml", "hosts.yaml", "--format", "json", *options])
        out, err = capsys.readouterr()
        assert status in (0, 2) and not (status and out)
        return err if status else json.loads(out)

    return run


def where(report):
    return {each["name"]: each["host"] for each in report["instances"]}


def test_a_hosts_flows_are_those_of_its_whole_part(place):
    shutil.copytree(PIPELET, ".", dirs_exist_ok=True)
    policy = (PIPELET / "chain.yaml").read_text()
    most = place(policy, hosts("cores: 8", "cores: 8"))["hosts"][0]["flows"]["used"]
    tight = place(policy, hosts(f"cores: 8, flows: {most - 1}", "cores: 8"))
    assert tight["hosts"][0]["flows"]["used"] < most and "b" in where(tight).values()
    refusal = place(policy, hosts("cores: 8", "cores: 0, flows: 1"))
    assert "hosts.yaml:3: no placement was found: host b has room for 1 flows" in refusal


def test_an_instance_away_from_home_has_a_tunnel_for_each_output(place):
    shutil.copytree(PIPELET, ".", dirs_exist_ok=True)
    place((PIPELET / "chain.yaml").read_text(), hosts("cores: 4", "cores: 4"), "--write", ".")
    saved = Path("placement.yaml")
    saved.write_text(saved.read_text().replace("ids-in-2: a", "ids-in-2: b"))
    home, away = (chainfile.load(Path(f"host-{each}.yaml")) for each in "ab")
    ports = "ids-in-2", "ids-safe-2", "ids-unsafe-2"
    assert home.deployments["ids"].instances[1].ports.names == tuple(f"{p}@b" for p in ports)
    assert set(ports) < set(away.ends.values())


def test_instances_follow_the_queue_model_and_stay_with_their_function(place):
    report = place(CHAIN, hosts("cores: 2", "cores: 2"))
    assert where(report) == {"one-in": "a", "two-in": "b", "two-in-2": "b"}
    assert (report["crossing_rate"], report["optimal"]) == (1000, True)
    assert len(place(CHAIN, hosts("cores: 9", "cores: 9"), "--wait", "1")["instances"]) == 2


def test_more_load_moves_no_instance(place):
    machines = hosts("cores: 2", "cores: 2", "cores: 9")
    before = where(place(CHAIN, machines, "--write", "out"))
    more = ("--write", "out", "--arrival-rate", "2000")
    after = where(place(CHAIN, machines, *more))
    assert len(after) == 6 and after.items() > before.items()

    home, away = (chainfile.load(Path(f"out/host-{each}.yaml")) for each in "bc")
    ports = [each.ports.ingress for each in home.deployments["two"].instances]
    assert ports == ["two-in", "two-in-2", "two-in-3@c", "two-in-4@c"]
    legs = {each.key for each in home.tunnels.values() if each.peer == "192.0.2.3"}
    assert len(legs) == 4 and legs == {each.key for each in away.tunnels.values()}
    assert not where(place(CHAIN, machines, *more, "--afresh")).items() > before.items()


def test_a_join_stays_together_unless_it_cannot(place):
    found = where(place(JOINED, hosts("cores: 2", "cores: 2")))
    assert found["left-1"] == found["right-1"] != found["first-1"]
    [*_, warning] = place(JOINED, hosts("cores: 1", "cores: 1", "cores: 1"))["warnings"]
    assert warning.startswith("left, right cannot share a host")


def test_a_standby_shares_no_host_but_the_home_with_an_instance_that_serves(place):
    chain = "name: spare\narrival_rate: 1\nfunctions:\n"
    chain += "  - {name: f, host: a, instances: [{}, {}, {standby: true}]}\n"
    for last in (1, 2, 9):
        report = place(chain, hosts("cores: 1", "cores: 2", f"cores: {last}"))
        assert len({*where(report).values()}) == 3 and "standby" not in str(report["warnings"])
    [*_, warning] = place(chain, hosts("cores: 1", "cores: 2"), "--write", "out")["warnings"]
    assert warning.startswith("the standby f-3 would fail")
    kept = place(chain, hosts("cores: 1", "cores: 2", "cores: 2"), "--write", "out")
    assert where(kept)["f-3"] == "b" and warning in kept["warnings"]


def stored(folder: Path) -> Path:
    (folder / "chain.yaml").write_text(f"classifier: tcp,tp_dst=80\n{CHAIN}")
    (folder / "host-b.yaml").write_text("placement: placement.yaml\nhost: b\n")
    (folder / "placement.yaml").write_text(STORED)
    return folder


def test_stored_files_give_the_keys_that_hosts_on_an_older_release_have(tmp_path):
    tunnels = chainfile.load(stored(tmp_path) / "host-b.yaml").tunnels
    assert sorted(each.key for each in tunnels.values()) == [0x049BF3, 0x484467, 0xF0CBA1, 0xF8C942]


def test_the_classifier_of_an_end_is_part_of_the_keys(tmp_path):
    chain = chainfile.load(stored(tmp_path) / "placement.yaml")
    graph = chain.policy.shape

    def keys(text):
        ends = (replace(graph.ends[0], classifier=parse_match(text, chain.origin)), *graph.ends[1:])
        policy = replace(chain.policy, graph=replace(graph, ends=ends))
        return {
            each.key for each in parts.split(replace(chain, policy=policy))["a"].tunnels.values()
        }

    assert keys("tcp") and keys("tcp").isdisjoint(keys("udp"))


def test_a_switch_takes_fifteen_functions(place):
    chain = "name: long\narrival_rate: 1\nmoves: []\nfunctions:\n"
    chain += "".join(f"  - {{name: f{n}}}\n" for n in range(16))
    machines = hosts("cores: 99").replace("[ingress]", "[ingress, egress]")
    assert "room for 15 functions" in place(chain, machines)


@pytest.mark.parametrize(
    ("machines", "message"),
    [
        (hosts("cores: 1", "cores: 1"), "hosts.yaml: the policy does not fit: all hosts together"),
        (
            hosts("cores: 3, bandwidth: 0.01", "cores: 3"),
            "hosts.yaml:2: the policy does not fit: host a has room for 0.01 Gb/s",
        ),
        (
            hosts("cores: 3, flows: 50", "cores: 3, flows: 9"),
            "host a has room for 50 flows, and two",
        ),
        (hosts("cores: 3", "cores: -1"), "hosts.yaml:3: cores: expected a whole number"),
        (hosts("cores: 3", "cores: 3").replace(".2.2", ".2.1"), "hosts.yaml:3: the address"),
        (hosts("cores: 3").replace("ingress", "top"), "hosts.yaml:2: the policy has no end top"),
        (hosts("cores: 3").replace("192.0.2.1", "0.0.0.0"), "hosts.yaml:2: address: expected"),
        (hosts("cores: 3", "cores: 3").replace("192.0.2.2", "2001:db8::2"), ":3: no tunnel joins"),
        ("", "the hosts file is empty"),
    ],
)
def test_what_cannot_be_placed_is_refused_and_nothing_is_written(place, machines, message):
    assert message in place(CHAIN, machines, "--write", "out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("arrival_rate: 1000", "", "the load is not known"),
        ("1100", "10", "chain.yaml:6: two: 1,000 packets a second take 200 instances"),
        ("name: two", "name: two, host: z", "chain.yaml:6: two is on host z, which is not in"),
    ],
)
def test_a_policy_that_cannot_be_sized_or_tied(place, old, new, message):
    assert message in place(CHAIN.replace(old, new), hosts("cores: 9", "cores: 9"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: two", "name: three", "the function three has no host"),
        ("two-in", "other", "the instance other has no host"),
        ("name: two", "name: two, host: a", "the policy has two on host a, not b"),
    ],
)
def test_a_placement_of_another_policy_is_refused(place, old, new, message):
    place(CHAIN, hosts("cores: 2", "cores: 2"), "--write", "out")
    Path("chain.yaml").write_text(CHAIN.replace(old, new))
    with pytest.raises(InputError, match=rf"placement.yaml:\d+: .*{message}"):
        chainfile.load(Path("out/host-a.yaml"))


def test_edges_without_a_rate_take_what_is_left():
    rated = rates.of_edges(chainfile.load(PIPELET / "chain.yaml"), 200)
    found = {str(edge): rate for edge, rate in rated}
    assert (found["cache -> monitor"], found["monitor -> egress"]) == (120, 200)


def test_hosts_work_out_the_same_keys_and_the_picture_has_a_box_for_each(tmp_path, capsys):
    files = (str(PIPELET / each) for each in ("chain.yaml", "hosts.yaml"))
    assert main(["place", *files, "--write", str(tmp_path), "--format", "dot"]) == 0
    assert capsys.readouterr().out.count("subgraph cluster") == 2
    program = (
        "import sys, pathlib, sfc_nfp.chainfile as c;"
        "print(sorted(t.key for t in c.load(pathlib.Path(sys.argv[1])).tunnels.values()))"
    )
    words = [sys.executable, "-c", program, tmp_path / "host-b.yaml"]
    theirs = subprocess.check_output(words, env={**os.environ, "PYTHONHASHSEED": "7"})
    ours = chainfile.load(tmp_path / "host-a.yaml").tunnels
    assert len(ours) == 4 and json.loads(theirs) == sorted(each.key for each in ours.values())


@pytest.mark.parametrize("order", ["big, small, audit", "audit, small, big"])
@pytest.mark.parametrize("watched", ["ip,nw_src=10.3.0.0/16", "tcp,nw_src=10.1.0.0/16", "tcp"])
def test_each_pipelet_of_a_merge_keeps_its_own_load(place, watched, order):
    owners = {"big": ("ip,nw_src=10.1.0.0/16", 9000), "small": ("ip,nw_src=10.2.0.0/16", 900)}
    for name, (classifier, rate) in (owners | {"audit": (watched, 90)}).items():
        functions = [{"name": each, "kind": "ips"} for each in ("shared", f"{name}-own")]
        keys = {"classifier": classifier, "arrival_rate": rate, "functions": functions}
        Path(name).write_text(json.dumps({"name": name, **keys}))
    report = place(f"{{name: all, pipelets: [{order}]}}", hosts("cores: 4", "cores: 4"))
    loads = {each["function"]: each["rate"] for each in report["instances"]}
    assert (loads["shared"], loads["small-own"], loads["audit-own"]) == (9990, 900, 90)
    assert 9000 <= loads["big-own"] <= 9090
