"""Open connections while a function's work moves to the switch and back, against real netfilter."""

import time
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import ip_address

import pytest
from test_update import kill_in_hold
from wire import ACK, CLIENT, OTHER, SERVER, SYN, Wire, datagram, pieces, segment, udp

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Protocol
from nfp_analyzer.function import Sides
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.packets import Flow
from sfc_nfp.openflow.pipeline import Table
from sfc_nfp.plugin import apps
from sfc_nfp.switch import apply as apply_module
from sfc_nfp.switch import lease
from sfc_nfp.switch.apply import apply
from sfc_nfp.switch.status import status
from sfc_nfp.switch.update import Update

PUBLIC = ip_address("192.0.2.1")
FIREWALL = """\
*filter
:FORWARD DROP [0:0]
{ban}-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -i lan -p tcp --dport 22 ! --syn -j DROP
-A FORWARD -i lan -j ACCEPT
COMMIT
"""
NAT = "*nat\n-A POSTROUTING -o wan -j SNAT --to-source 192.0.2.1\nCOMMIT\n"
CHAIN = """\
name: handover
functions:
  - {name: fw, kind: iptables, rules: fw.rules, interfaces: {ingress: lan, egress: wan}}
  - name: nat
    kind: iptables
    rules: nat.rules
    interfaces: {ingress: lan, egress: {name: wan, address: 192.0.2.1/32}}
"""
FW, GATEWAY = 0, 1


def load(folder, ban=""):
    files = {"chain.yaml": CHAIN, "fw.rules": FIREWALL.format(ban=ban), "nat.rules": NAT}
    for name, text in files.items():
        (folder / name).write_text(text)
    return chainfile.load(folder / "chain.yaml")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    chain = load(tmp_path_factory.mktemp("handover"))
    with Lab(chain, client=[str(CLIENT)], server=[str(SERVER)]) as running:
        yield running


@pytest.fixture
def start(lab):
    with ExitStack() as stack:

        def run(chain):
            lab.apply(chain)
            lab.reset()
            return Wire(lab, stack)

        yield run
    lab.check()


def changed(chain, **changes):
    """With another firewall."""
    firewall, nat = chain.policy.functions
    other = replace(firewall, **changes)
    deployments = {**chain.deployments, other.name: chain.deployments[firewall.name]}
    policy = replace(chain.policy, functions=(other, nat))
    return replace(chain, policy=policy, deployments=deployments)


def update(lab, chain, **options):
    change = apply(lab.switch, chain, **options)
    lab.switch.settle()
    return change


def visited(lab, position):
    return status(lab.switch)[0]["functions"][position]["packets"]["visited"]


def connect(wire, port):
    """The connection as the client has it, and as the server answers it."""
    flow = Flow(CLIENT, SERVER, Protocol.TCP, 5000, port)
    answer = wire.out(segment(flow, SYN, 100))[0].flow.answer()
    assert wire.back(segment(answer, SYN | ACK, 500, 101))
    assert wire.out(segment(flow, ACK, 101, 501))
    return flow, answer


def test_a_reply_finds_the_function_that_saw_the_request(lab, start):
    wire = start(lab.serial())
    [sent] = wire.out(datagram(udp()))
    update(lab, lab.variant(authoritative=["fw"]))
    assert wire.back(datagram(sent.flow.answer()))


def test_connections_go_back_to_the_firewall_only_as_it_can_pick_them_up(lab, start):
    wire = start(lab.variant(authoritative=["fw"]))
    (web, web_answer), (ssh, ssh_answer) = connect(wire, 80), connect(wire, 22)
    [sent] = wire.out(datagram(udp()))
    assert visited(lab, FW) == 0

    serial = lab.variant(authoritative=["fw"], moves=())
    assert update(lab, serial).draining == {"fw": 3}
    replies = [segment(each, ACK, 501, 101) for each in (web_answer, ssh_answer)]
    replies.append(datagram(sent.flow.answer()))
    assert len(wire.back(*replies)) == 3, "the server may speak first"
    assert visited(lab, FW) == 0

    requests = [*(segment(each, ACK, 101, 501) for each in (web, ssh)), datagram(udp())]
    assert len(wire.out(*requests, datagram(udp(OTHER)))) == 4
    assert len(wire.back(*replies)) == 3
    assert visited(lab, FW) == 5, "all but the connection that it would not take in mid-stream"
    assert update(lab, serial).draining == {"fw": 1}


def test_a_ban_reaches_a_connection_that_is_draining(lab, start, tmp_path):
    wire = start(lab.variant(authoritative=["fw"]))
    ssh, _ = connect(wire, 22)
    banning = load(tmp_path, f"-A FORWARD -s {CLIENT} -j DROP\n").policy.functions[FW].behaviour
    update(lab, changed(lab.variant(authoritative=["fw"], moves=()), behaviour=banning))
    assert wire.out(segment(ssh, ACK, 101, 501)) == []


def test_with_no_connections_the_change_is_complete_at_once(lab, start):
    serial = lab.variant(authoritative=["fw", "nat"], moves=())
    expected = lab.apply(serial).program
    start(lab.variant(authoritative=["fw", "nat"]))
    change = update(lab, serial)
    assert (change.program, change.draining) == (expected, {})
    assert not update(lab, serial).changed


def test_a_nat_moves_to_the_switch_only_where_no_port_can_collide(lab, start):
    offloaded = lab.variant(authoritative=["nat"])
    start(lab.serial())
    assert update(lab, offloaded).record.functions["nat"].carried

    wire = start(lab.serial())
    assert wire.out(datagram(udp()))
    for _ in range(2):
        change = update(lab, offloaded, explain=True)
        assert not change.record.functions["nat"].carried
        assert "give them out again" in change.plan.classes[0].reasons[GATEWAY].text
    lab.switch.ofctl("del-flows")
    for _ in range(2):
        assert not update(lab, offloaded).record.functions["nat"].carried, "its count starts again"
    assert update(lab, offloaded, force=True).record.functions["nat"].carried


def test_a_nat_keeps_a_connection_that_opens_as_it_is_about_to_move(lab, start, monkeypatch):
    wire, emit, first = start(lab.serial()), apply_module.emit, []

    def open_meanwhile(*arguments):
        first[:] = first or wire.out(datagram(udp()))
        return emit(*arguments)

    monkeypatch.setattr(apply_module, "emit", open_meanwhile)
    assert not update(lab, lab.variant(authoritative=["nat"])).record.functions["nat"].carried
    assert wire.out(datagram(udp(OTHER)))[0].flow != first[0].flow
    assert [each.destination for each in wire.back(datagram(first[0].flow.answer()))] == [CLIENT]


def test_a_nat_leaves_the_switch_with_every_mapping_kept(lab, start):
    wire = start(lab.variant(authoritative=["nat"]))
    [old] = wire.out(datagram(udp()))
    assert update(lab, lab.variant(authoritative=["nat"], moves=())).draining == {"nat": 1}
    [new] = wire.out(datagram(udp(OTHER)))
    assert (new.source, visited(lab, GATEWAY)) == (PUBLIC, 1)
    assert new.flow.source_port != old.flow.source_port == 5000
    for chain in (None, lab.variant(authoritative=["nat"])):
        if chain:
            assert update(lab, chain).record.functions["nat"].moves == ("offload",)
        assert [each.flow for each in wire.out(datagram(udp(OTHER)))] == [new.flow]
        answers = wire.back(*(datagram(each.flow.answer()) for each in (old, new)))
        assert {each.destination for each in answers} == {CLIENT, OTHER}


def test_a_function_keeps_its_connections_under_a_new_name_and_a_failed_update(lab, start):
    offloaded = lab.variant(authoritative=["fw"])
    wire = start(offloaded)
    _, answer = connect(wire, 80)
    limit = "--", "--id=@t", "create", "Flow_Table", "flow_limit=0", "overflow_policy=refuse"
    lab.switch.vsctl(*limit, "--", "set", "Bridge", "br-nfp", f"flow_tables:{Table.LOGGER}=@t")
    try:
        with pytest.raises(InputError, match="TABLE_FULL"):
            update(lab, changed(offloaded, name="wall", logs=True))
    finally:
        lab.switch.vsctl("clear", "Bridge", "br-nfp", "flow_tables")
    update(lab, changed(offloaded, name="wall"))
    assert wire.back(segment(answer, ACK, 501, 101))
    assert visited(lab, FW) == 0


def test_refreshed_rules_run_in_the_switch_only_under_a_lease(lab, start, tmp_path):
    refreshed = changed(lab.variant(authoritative=["fw"]), refreshed=True)
    wire, ports = start(refreshed), iter(range(6000, 7000))

    def offloaded():
        lab.switch.settle()
        before = visited(lab, FW)
        assert wire.out(datagram(udp(source_port=next(ports))))
        return visited(lab, FW) == before

    assert not offloaded()
    record = update(lab, refreshed).record
    lease.renew(lab.switch, record, "fw", 600)
    assert offloaded()
    other = load(tmp_path, "-A FORWARD -s 10.9.9.9 -j DROP\n").policy.functions[FW].behaviour
    update(lab, changed(refreshed, behaviour=other), fresh={"handover": ["fw"]})
    assert offloaded()
    update(lab, refreshed)
    assert not offloaded(), "the rules in a file may be old"

    lease.renew(lab.switch, record, "fw", 1)
    deadline = time.monotonic() + 30
    while offloaded():
        assert time.monotonic() < deadline


def test_fragments_on_their_way_to_reassembly_outlast_the_offload(lab, start, monkeypatch):
    """Their proxy must not leave the switch in their place."""
    offloaded = lab.variant(authoritative=["fw"])
    wire, retire, arrived = start(offloaded), apply_module._retire, []
    connect(wire, 80)
    lab.switch.appctl("dpctl/flush-conntrack")
    app = update(lab, offloaded).program.apps["fw/reassembly/forward"]

    def send_late(*arguments):
        client, ring = map(lab.vswitch.ofport, ("client", apps.PORT))
        late = f"table=0,priority=65000,in_port={client}"
        lab.switch.ofctl("add-flow", f"{late},actions={apps.send(app.fragment, ring)}")
        lab.switch.settle()
        arrived.extend(wire.out(*pieces(udp())))
        lab.switch.ofctl("del-flows", "--strict", late)
        retire(*arguments)

    monkeypatch.setattr(apply_module, "_retire", send_late)
    update(lab, lab.variant(authoritative=[], moves=()))
    assert sum(len(each.data) for each in arrived) > 1000


def test_a_fragment_in_reassembly_does_not_outlast_a_hold(lab, start, tmp_path, monkeypatch):
    offloaded = lab.variant(authoritative=["fw"])
    wire, (first, *rest) = start(offloaded), pieces(udp())
    connect(wire, 80)
    assert not wire.out(first)
    other = load(tmp_path, "-A FORWARD -s 10.9.9.9 -j DROP\n").policy.functions[FW].behaviour
    monkeypatch.setattr(Update, "needs_hold", lambda _: True)
    update(lab, changed(offloaded, behaviour=other))
    assert not wire.out(*rest)
    assert wire.out(first)


def test_a_router_that_cannot_be_probed_does_not_change_place(lab, start):
    serial = changed(lab.serial(), sides=Sides())
    turned = replace(serial, policy=replace(serial.policy, functions=serial.policy.functions[::-1]))
    wire = start(lab.serial())
    update(lab, serial)
    assert wire.out(datagram(udp()))
    with pytest.raises(InputError, match="cannot be probed"):
        update(lab, turned)
    assert wire.out(datagram(udp()))
    assert update(lab, turned, force=True).changed


def test_a_killed_update_leaves_no_connection_to_the_next(lab, start):
    """The switch would take replies in it for established, whatever the rules have become."""
    offloaded = lab.variant(authoritative=["fw"])
    wire = start(offloaded)
    _, answer = connect(wire, 80)
    kill_in_hold(lab.switch, lab.variant(only=["nat"]), at=(apply_module, "_retire"))
    update(lab, offloaded)
    assert not wire.back(segment(answer, ACK, 501, 101))
