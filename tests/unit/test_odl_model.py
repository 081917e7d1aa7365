"""Chains to OpenDaylight's JSON and back, and what is refused before anything is sent."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from nfp_analyzer.errors import InputError
from sfc_nfp import chainfile
from sfc_nfp.chainfile import functions
from sfc_nfp.cli.main import main
from sfc_nfp.hosts import parts
from sfc_nfp.odl import answers, build, encoder, model, server
from sfc_nfp.odl.restconf import Restconf
from sfc_nfp.remote import confine, keys
from sfc_nfp.switch.client import SwitchError

EXAMPLES = Path(__file__).parents[2] / "examples"
[YANG] = build.SOURCE.glob("model/src/main/yang/sfc-nfp@*.yang")
NODES = set(re.findall(r"^ *(?:leaf|leaf-list|list|container) (\w+) {", YANG.read_text(), re.M))


def names(value):
    if isinstance(value, dict):
        return set(value).union(*map(names, value.values()))
    return set().union(*map(names, value)) if isinstance(value, list) else set()


def essence(chain):
    """Less the names of its files."""
    functions = [
        replace(each, origin=None, behaviour=each.behaviour and len([*each.behaviour.rules()]))
        for each in chain.policy.functions
    ]
    edges = [edge._replace(origin=None) for edge in chain.policy.shape.edges]
    ports = [
        (each.ports and replace(each.ports, origin=None), each.weight, each.standby)
        for deployment in chain.deployments.values()
        for each in deployment.instances
    ]
    settings = [(d.variables, d.conntrack, d.variability) for d in chain.deployments.values()]
    policy = replace(chain.policy, functions=(), graph=None)
    return policy, functions, edges, ports, settings, chain.end_ports, chain.arrival_rate


def test_every_key_of_a_chain_file_is_in_the_model_unless_it_names_a_path_or_command():
    missing = {*chainfile.KEYS, *functions.KEYS} - NODES
    assert missing == {*keys.LOCAL_KEYS, "config"}


@pytest.mark.parametrize("example", ["edge", "ids-firewall", "tutorial", "web-proxy", "tenants"])
def test_an_example_comes_back_the_same(example):
    path = EXAMPLES / example / "chain.yaml"
    data = json.loads(json.dumps(model.read(path)))
    assert names(data) <= NODES
    assert essence(model.load(data)) == essence(chainfile.load(path))


def test_a_fault_in_a_merge_names_its_pipelet():
    def refusal(change):
        data = model.read(EXAMPLES / "tenants/chain.yaml")
        change(data, data["pipelets"][1]["functions"])
        with pytest.raises(InputError) as raised:
            model.load(data)
        return str(raised.value)

    assert refusal(lambda _, own: own[1].update(max_lag=-1)).startswith("pipelet office: meter: ")
    assert refusal(lambda _, own: own[0]["files"][0].update(text="")) == (
        "fw: an earlier pipelet gives it other files"
    )
    assert "`moves` belongs in each" in refusal(lambda data, _: data.update(moves=""))


def test_what_yang_cannot_write_as_the_chain_file_does(tmp_path):
    (tmp_path / "chain.yaml").write_text(
        """
        name: "007"
        moves: []
        arrival_rate: 1e5
        ports: {ingress: 1, egress: 2}
        functions:
          - {name: a, writes: [], drops: false, latency: 200e-6, mode: tap, ports: tap}
          - name: b
            kind: nat
            interfaces: {ingress: lan, egress: {address: 192.0.2.1/24, routes: 0.0.0.0/0}}
            conntrack: {size: 9, timeouts: {udp_timeout: 60}}
            instances: [{ports: {ingress: b1, egress: b2}, weight: 3}]
          - {name: c, kind: dpi, params: {literals: ["[x", "1"]}}
        """
    )
    data = model.read(tmp_path / "chain.yaml")
    assert names(data) <= NODES
    assert essence(model.load(data)) == essence(chainfile.load(tmp_path / "chain.yaml"))


def test_each_switch_loads_its_part_of_a_placement(tmp_path):
    policy = shutil.copytree(EXAMPLES / "pipelet", tmp_path / "policy") / "chain.yaml"
    policy.write_text(re.sub(r"(?m)^ +lab:.*\n", "", policy.read_text()))
    assert not main(
        ["place", str(policy), str(policy.with_name("hosts.yaml")), "--write", str(tmp_path)]
    )
    data = model.read(tmp_path / "placement.yaml")
    assert names(data) <= NODES
    wanted = parts.split(chainfile.load(tmp_path / "placement.yaml"))
    assert data["switches"] == sorted(wanted)
    for host, part in wanted.items():
        loaded = model.load(data, host)
        assert (essence(loaded), loaded.tunnels) == (essence(part), part.tunnels)
    with pytest.raises(InputError, match="`switches` is"):
        answers.check(json.dumps(data | {"switches": data["switches"][:1]}))


def test_a_key_that_names_a_path_is_not_uploaded(tmp_path):
    (tmp_path / "chain.yaml").write_text("name: a\nfunctions:\n  - {name: b, log: b.log}\n")
    with pytest.raises(InputError, match=r"chain\.yaml:3: .*never accepted"):
        model.read(tmp_path / "chain.yaml")


def test_a_forked_analysis_answers_and_keeps_its_limits():
    assert confine.forked(lambda: 7, seconds=60, memory=2048) == 7
    with pytest.raises(InputError, match="needs `rules`"):
        chain = {"name": "a", "functions": [{"name": "b", "kind": "snort"}]}
        confine.forked(lambda: model.load(chain), seconds=60, memory=2048)
    with pytest.raises(confine.Failed, match="longer than"):
        confine.forked(lambda: any(iter(int, 1)), seconds=0.1, memory=2048)


def test_the_encoder_gives_one_message_a_line_or_the_cause():
    messages = encoder.encode("flow add ip,actions=ct(commit)\ngroup delete group_id=1", 60)
    second = int.from_bytes(messages[2:4])
    assert (messages[:2], messages[second : second + 2]) == (b"\x04\x0e", b"\x04\x0f")
    assert len(messages) == second + int.from_bytes(messages[second + 2 : second + 4])
    with pytest.raises(SwitchError, match="fly"):
        encoder.encode("flow add actions=fly", 60)


@pytest.mark.parametrize(
    "url", ["http://192.0.2.1:8181", "ftp://localhost", "https://a:b@localhost", "https://a:x", "a"]
)
def test_a_password_goes_only_over_tls_or_loopback(url):
    with pytest.raises(InputError):
        Restconf(url, "admin", "secret")


@pytest.mark.parametrize("which", ["address", "openflow_address"])
def test_it_listens_beyond_loopback_only_with_tls(which, tmp_path):
    with pytest.raises(InputError, match="needs TLS"):
        server.check(server.Options(tmp_path, **{which: "0.0.0.0"}))


def test_each_home_gets_its_own_password(tmp_path):
    options = server.Options(tmp_path)
    first = server.password(options)
    assert server.password(options) == first
    assert not options.password_file.stat().st_mode & 0o077
    options.password_file.unlink()
    assert server.password(options) != first
    options.password_file.write_text("admin\n")
    with pytest.raises(InputError, match="at least"):
        server.password(options)


def test_without_a_toolchain_it_says_what_is_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(build, "default_folder", lambda: tmp_path / "plugin")
    with pytest.raises(InputError, match=r"JDK 25 and Maven 3.10"):
        build.build(print)


def test_what_an_analysis_prints_is_not_taken_for_its_answer():
    script = """
import os
from sfc_nfp.odl import answers, planner
answers.check = lambda text: {"wrote": os.write(1, b"{}\\n")}
planner.serve()
"""
    question = json.dumps({"question": "check", "chain": "{}"})
    said = subprocess.check_output([sys.executable, "-c", script], input=question, text=True)
    assert said == '{"wrote": 3}\n'


def test_a_finished_build_is_used_while_another_is_under_way(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "default_folder", lambda: tmp_path / "plugin")
    monkeypatch.setattr(build, "_locked", None)
    for each in (build._digest(), "toolchain/.whole"):
        (tmp_path / "odl" / each).mkdir(parents=True)
    assert build.build(print).folder == tmp_path / "odl" / build._digest()
