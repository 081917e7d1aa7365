"""`history` and `rollback` as an operator runs them, with packets through a real firewall."""

import getpass
import hashlib
import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest
from wire import CLIENT, SERVER, Wire, datagram, udp

from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from sfc_nfp.lab.lab import Lab
from sfc_nfp.switch import bridge, rollback
from sfc_nfp.switch.apply import apply, delete
from sfc_nfp.switch.history import Cause, History

PORTS = (1, 2, 3)
CHAIN = """\
name: edge
ports: {ingress: client, egress: server}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    authoritative: true
    ports: {ingress: fw-in, egress: fw-out}
"""


def rules(banned):
    return f"*filter\n-A FORWARD -p udp --dport {banned} -j DROP\nCOMMIT\n"


def write(folder, banned, keys=""):
    folder.mkdir(exist_ok=True)
    (folder / "fw.rules").write_text(rules(banned))
    (folder / "chain.yaml").write_text(CHAIN + keys)
    return folder / "chain.yaml"


@pytest.fixture(scope="module")
def wire(tmp_path_factory):
    chain = chainfile.load(write(tmp_path_factory.mktemp("history"), 1))
    with ExitStack() as stack:
        lab = stack.enter_context(Lab(chain, client=[str(CLIENT)], server=[str(SERVER)]))
        yield Wire(lab, stack)


class Operator:
    def __init__(self, wire, folder, capsys, monkeypatch):
        self.wire, self.switch, self.capsys = wire, wire.lab.switch, capsys
        self.site, self.state = folder / "site", folder / "state"
        monkeypatch.setenv("OVS_RUNDIR", str(self.switch.rundir))
        monkeypatch.setenv("OS_SFC_NFP__STATE_PATH", str(self.state))
        monkeypatch.setenv("SUDO_USER", "alice")

    def run(self, *args, status=0):
        returned, printed = main(list(map(str, args))), self.capsys.readouterr()
        assert returned == status, printed.err
        return printed

    def json(self, *args):
        return json.loads(self.run(*args, "--format", "json").out)

    def refused(self, *args):
        before = self.flows()
        printed = self.run(*args, status=2)
        assert (printed.out, len(printed.err.splitlines()), self.flows()) == ("", 1, before)
        return printed.err

    def load(self, text):
        self.wire.lab.functions["fw"].namespace.run("iptables-restore", stdin=text)

    def deploy(self, banned, keys=""):
        self.load(rules(banned))
        return self.run("apply", write(self.site, banned, keys))

    def entries(self):
        return self.json("history", "edge")["entries"]

    def flows(self):
        return sorted(self.switch.ofctl("dump-flows", "--no-stats").splitlines())

    def banned(self):
        self.switch.settle()
        arrived = self.wire.out(*(datagram(udp(port=port)) for port in PORTS))
        return sorted(set(PORTS) - {each.flow.destination_port for each in arrived})


@pytest.fixture
def operator(wire, tmp_path, capsys, monkeypatch):
    made = Operator(wire, tmp_path, capsys, monkeypatch)
    yield made
    for name in bridge.read(made.switch).records:
        delete(made.switch, name)


def test_a_nat_keeps_its_connections_unless_forced(tmp_path, capsys, monkeypatch):
    def gateway(banned):
        nat = "*nat\n-A POSTROUTING -o wan -j SNAT --to-source 192.0.2.1\nCOMMIT\n"
        (tmp_path / "fw.rules").write_text(nat + rules(banned))
        return tmp_path / "chain.yaml"

    def describe(sides):
        text = CHAIN.replace("mode: bridged", f"interfaces: {json.dumps(sides)}")
        (tmp_path / "chain.yaml").write_text(f"{text}classifier: ip,nw_src={CLIENT}\n")

    sides = {"ingress": {"name": "lan"}, "egress": {"name": "wan", "address": "192.0.2.1/32"}}
    describe(sides)
    with ExitStack() as stack:
        chain = chainfile.load(gateway(1))
        lab = stack.enter_context(Lab(chain, client=[str(CLIENT)], server=[str(SERVER)]))
        built = lab.chain.policy.functions[0].sides
        for side, [each] in zip(sides.values(), (built.ingress, built.egress), strict=True):
            side |= {"mac": each.mac, "routes": {"to": "0.0.0.0/0", "mac": each.routes[0].mac}}
        describe(sides)
        operator = Operator(Wire(lab, stack), tmp_path, capsys, monkeypatch)

        def exchange(port):
            [request] = operator.wire.out(datagram(udp(port=port)))
            return request.flow.answer()

        def answered(reply):
            return [each.flow.destination for each in operator.wire.back(datagram(reply))]

        for banned in (1, 2):
            operator.run("apply", gateway(banned))
        reply = exchange(53)
        assert "1 connection(s)" in operator.refused("rollback", "edge")
        operator.run("rollback", "edge", "--trust-rules")
        assert answered(reply) == [CLIENT]
        operator.run("rollback", "edge", "--to", "2", "--force")
        lab.switch.settle()
        assert answered(exchange(54)) == [CLIENT], "replies to an unknown address enter the chain"


def test_history_says_who_changed_what(operator):
    operator.deploy(1)
    operator.deploy(1)
    operator.run("apply", write(operator.site, 2), "--dry-run")
    operator.deploy(2, "moves: []\n")
    History(operator.switch, operator.state, who="supervisor").event("edge", "failover", "\x1b[2J")
    operator.run("delete", "edge")

    first, second, failover, deletion = entries = operator.entries()
    assert [each["cause"] for each in entries] == ["apply", "apply", "failover", "delete"]
    assert first["who"] == deletion["who"] == f"alice (as {getpass.getuser()})"
    assert (failover["who"], failover["version"], failover["new_version"]) == (
        "supervisor",
        2,
        False,
    )
    digests = [hashlib.sha256(rules(each).encode()).hexdigest() for each in (1, 2)]
    assert [each["functions"][0]["rules"] for each in (first, second)] == digests
    assert "offload" in first["functions"][0]["moves"]
    assert second["changes"] == [
        "chain.yaml: +1 -0 lines",
        "fw.rules: +1 -1 lines",
        f"fw: rules {digests[0][:8]} → {digests[1][:8]}",
        f"fw: {'+'.join(first['functions'][0]['moves'])} → serial",
    ]
    table = operator.run("history", "edge").out
    assert f"fw {digests[1][:8]} serial" in table
    assert "\x1b" not in table
    assert table.endswith("edge on br-nfp: not applied\n")


def test_the_switch_runs_old_rules_only_once_the_function_does(operator):
    operator.deploy(1)
    first = operator.flows()
    operator.deploy(2)
    second = operator.flows()
    shutil.rmtree(operator.site)
    assert operator.json("rollback", "edge", "--dry-run")["changed"]
    assert (operator.flows(), len(operator.entries())) == (second, 2)

    assert "--to 1 --trust-rules" in operator.run("rollback", "edge").err
    assert operator.banned() == [2]
    operator.load(operator.run("history", "edge", "--show", "1", "fw.rules").out)
    assert operator.banned() == [1]
    # What the function runs is no longer known, whichever version is asked for.
    assert operator.json("rollback", "edge", "--to", "2")["doubted"] == ["fw"]
    assert operator.banned() == [1]

    assert operator.json("rollback", "edge", "--to", "1", "--trust-rules")["doubted"] == []
    assert (operator.flows(), operator.banned()) == (first, [1])


def test_rules_that_changed_while_not_offloaded_are_doubted(operator):
    operator.deploy(1)
    operator.deploy(1, "moves: []\n")
    assert operator.json("rollback", "edge", "--dry-run")["doubted"] == []
    operator.load(rules(3))
    (operator.site / "fw.rules").write_text(rules(3))
    assert operator.json("rollback", "edge")["doubted"] == ["fw"]
    assert operator.banned() == [3]


def test_each_rollback_goes_further_back_and_one_undoes_a_delete(operator):
    programs = []
    for keys in ("", "moves: []\n", "classifier: tcp\n", "classifier: tcp # the same\n"):
        operator.deploy(1, keys)
        programs.append(operator.flows())
    assert operator.banned() == []
    operator.run("delete", "edge")
    shutil.rmtree(operator.site)
    for number in (4, 2, 1):
        assert operator.json("rollback", "edge")["restored"] == number
        assert operator.flows() == programs[number - 1]
    assert operator.banned() == [1]
    assert "no earlier program" in operator.refused("rollback", "edge")
    operator.deploy(1, "moves: []\n")
    operator.run("rollback", "edge")
    assert operator.flows() == programs[0]


def test_an_apply_that_cannot_be_noted_goes_ahead_and_is_not_guessed_at(operator, monkeypatch):
    operator.deploy(1)
    operator.deploy(2)
    with monkeypatch.context() as patch:
        patch.setenv("OS_SFC_NFP__STATE_PATH", str(operator.site / "fw.rules"))
        assert "warning: cannot keep the history of chain edge" in operator.deploy(3).err
    assert operator.banned() == [3]
    assert operator.json("history", "edge")["current"] is None
    assert "the last noted is `--to 2`" in operator.refused("rollback", "edge")
    operator.deploy(3)
    assert "replaces a version that was not noted" in operator.entries()[-1]["changes"]
    assert operator.json("history", "edge")["previous"] == 2


def test_a_refresh_is_noted_and_makes_no_version(operator):
    path = write(operator.site, 1, "    refresh: {command: iptables-save}\n")
    operator.run("apply", path)
    history = History(operator.switch, operator.state, who="supervisor")
    saved = set(history.journal("edge").folder.iterdir())
    for banned in (2, 2, 3):
        chain = chainfile.load(path, replaced={operator.site / "fw.rules": rules(banned).encode()})
        history.note(chain, apply(operator.switch, chain), Cause.REFRESH)
    document = operator.json("history", "edge")
    assert [each["cause"] for each in document["entries"]] == ["apply", "refresh", "refresh"]
    assert (document["current"], set(history.journal("edge").folder.iterdir())) == (1, saved)
    operator.run("apply", path)
    assert [operator.json("history", "edge")[key] for key in ("current", "previous")] == [2, None]


def test_a_version_is_restored_with_its_doubts(operator):
    operator.deploy(1)
    operator.deploy(2)
    operator.run("rollback", "edge")
    chain = rollback.restore(History(operator.switch, operator.state), "edge", 3)
    again = chainfile.load(operator.site / "chain.yaml", files=chain.files)
    assert rollback.keep_doubts(again, chain) == chain != again
    assert not apply(operator.switch, chain, dry_run=True).changed


def test_a_supervisor_restores_the_version_that_was_rolled_back_to(operator, monkeypatch):
    monkeypatch.setenv("OS_SFC_NFP__METRICS_PORT", "0")
    log = operator.site.parent / "log"

    def await_log(text, count=1):
        deadline = time.monotonic() + 60
        while log.read_text().count(text) < count:
            assert supervisor.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    operator.load(rules(3))
    command = [sys.executable, "-m", "sfc_nfp", "run", write(operator.site, 1)]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as supervisor:
        try:
            await_log("Supervising")
            (operator.site / "fw.rules").write_text(rules(2))
            await_log("reloaded")
            assert operator.banned() == [2]
            operator.run("rollback", "edge", "--trust-rules")
            await_log("following version 3")
            operator.switch.ofctl("del-flows")
            await_log("applied again")
            assert operator.banned() == [1]
            (operator.site / "fw.rules").write_text(rules(3))
            await_log("reloaded", 2)
        finally:
            supervisor.terminate()
    noted = [each["cause"] for each in operator.entries() if each["who"] == "supervisor"]
    assert "recovery" in noted
    assert (noted[0], noted.count("reload")) == ("apply", 2)


def test_a_reader_that_has_since_learned_to_drop_stays_in_line(operator):
    path = write(operator.site, 1)
    path.write_text(CHAIN.replace("iptables", "snort").replace("    authoritative: true\n", ""))
    for action in ("alert", "drop"):
        (operator.site / "fw.rules").write_text(f"{action} udp any any -> any 1 (sid:1;)\n")
        operator.run("apply", path)
    operator.run("rollback", "edge")
    moves = [each["functions"][0]["moves"] for each in operator.entries()]
    assert [Move.MIRROR in each for each in moves] == [True, False, False]


def test_bad_requests_change_nothing(operator):
    assert "no history of chain edge" in operator.refused("rollback", "edge")
    operator.deploy(1)
    operator.deploy(2)
    assert "not a chain's name" in operator.refused("history", "../edge")
    assert "no version 7" in operator.refused("rollback", "edge", "--to", "7")
    assert "fw.rules" in operator.refused("history", "edge", "--show", "1", "nat.rules")
    digest = operator.entries()[0]["functions"][0]["rules"]
    next(operator.state.rglob(f"{digest}.gz")).write_bytes(b"")
    assert "missing or damaged" in operator.refused("rollback", "edge")


def test_another_bridge_has_a_history_of_its_own(operator):
    operator.deploy(1)
    other = replace(operator.switch, bridge="br-other")
    other.vsctl("add-br", "br-other", "--", "set", "Bridge", "br-other", "datapath_type=netdev")
    try:
        assert "no history" in operator.refused("history", "edge", "--bridge", "br-other")
    finally:
        other.vsctl("del-br", "br-other")
