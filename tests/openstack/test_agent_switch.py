"""Single frames through the agent's hooks and programs, on a switch without DPDK. No stack."""

import re
import socket
import subprocess
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import dpkt
import pytest
from plain_host import (
    BROADCAST,
    PATIENCE,
    RULED,
    address,
    between,
    chain,
    datagram,
    ethernet,
    plain_host,
)

from nfp_analyzer import planner
from sfc_nfp.lab.lifetime import scratch_folder
from sfc_nfp.lab.openstack.cloud import eventually
from sfc_nfp.neutron.agent import analyses, chains, ports, prepared
from sfc_nfp.neutron.description import Graph, Profile, State
from sfc_nfp.openflow import probe
from sfc_nfp.plugin.apps import MARKER_ETH_TYPE
from sfc_nfp.switch import bridge
from sfc_nfp.switch.client import Switch, SwitchError

FAR = "198.51.100.7"
WIRE = Profile("firewall", False, {"mode": "bridged"}, "")


@pytest.fixture(scope="module")
def switch():
    with scratch_folder() as folder, plain_host(folder) as made:
        yield made


@pytest.fixture
def host(switch):
    switch.client, switch.server = switch.plug(), switch.plug()
    yield switch
    switch.clear()
    assert not re.search(r"translation depth|resubmit actions|\|ERR\|", switch.log())


def sides(group):
    return group.pairs[0].ingress, group.pairs[0].egress


def test_without_dpdk_rules_are_offloaded_and_a_reader_stays_in_line(host):
    wall = host.group(profile=RULED)
    tap, ids = host.group(tap=True), host.group(profile=replace(WIRE, kind="ids"))
    [report] = host.run(chain(host.client, [wall, tap, ids], "udp", host.server))
    assert report.state is State.DEGRADED and "plug-in" in report.reason
    assert report.plan["classes"][0]["offloaded"] == (wall.name,)
    assert report.plan["classes"][0]["mirrored"] == (tap.name,)
    asked, answer = (
        between(host.client, host.server),
        between(host.server, host.client, to=4000, sport=53),
    )
    assert host.send(host.client, between(host.client, host.server, to=23)) == {}
    assert host.send(sides(ids)[0], answer) == {sides(tap)[0]: answer}
    assert host.send(host.client, asked) == {sides(tap)[0]: asked, sides(ids)[0]: asked}
    assert host.send(sides(ids)[1], asked)[host.server][12:] == asked[12:]
    assert host.send(host.server, answer) == {sides(ids)[1]: answer}
    assert host.send(sides(ids)[0], answer)[host.client][12:] == answer[12:]


def test_the_links_own_protocols_are_no_way_past_a_chain(host):
    ingress, _ = sides(group := host.group())
    six = chain(host.client, [host.group()], "icmp6")
    host.run(chain(host.client, [group], "ip"), six)

    def dhcp(to):
        rest = datagram(address(host.client), to, to=67, sport=68)
        return host.send(host.client, ethernet(host.client.mac, host.server.mac, rest))

    def listener_report(to):
        ends = (socket.inet_pton(socket.AF_INET6, each) for each in ("fd00:1::1", to))
        body = bytes([143, 0, 0, 0]) + b"marked".ljust(20)
        packet = dpkt.ip6.IP6(nxt=58, hlim=64, plen=24, src=next(ends), dst=next(ends), data=body)
        frame = ethernet(host.client.mac, host.server.mac, b"\x86\xdd" + bytes(packet))
        return host.send(host.client, frame)

    assert host.server in dhcp("255.255.255.255") and host.server in dhcp(address(host.server))
    assert dhcp(FAR).keys() == {ingress}
    assert host.server in listener_report("ff02::16")
    assert listener_report("2001:db8::1").keys() == {sides(six.groups[0])[0]}


def test_tags_hide_nothing_from_a_classifier_and_reach_no_other_network(host):
    stranger = host.plug(vlan=2)
    taps = [host.group(tap=True) for _ in range(15)]
    ingress, egress = sides(wire := host.group(profile=WIRE))
    host.run(chain(host.client, [*taps, wire], destination=host.server))
    frame = between(host.client, host.server)
    assert len(host.send(host.client, frame)) == 16
    for vlans in ((0,), (2,), (4095,), (0, 0), (0, 2), (2, 2, 2)):
        tagged = frame[:12] + b"".join(b"\x81\0" + each.to_bytes(2) for each in vlans) + frame[12:]
        for port in (host.client, egress, ingress):
            assert not host.send(port, tagged).keys() & {host.server, stranger, host.client}


def test_a_port_that_neutron_has_not_wired_gets_into_no_chain(host):
    source = host.plug(vlan=4095)
    ingress, _ = sides(group := host.group())
    described = chain(source, [group])
    host.run(described)
    assert host.send(source, between(source, host.server)) == {}
    host.br_int.vsctl("set", "Port", source.id, "tag=1")
    host.run(described)
    assert host.send(source, between(source, host.server)).keys() == {ingress}


def test_nothing_leaves_a_chain_into_a_vlan_that_neutron_is_about_to_free(host):
    _, egress = sides(group := host.group(profile=WIRE))
    host.run(chain(host.client, [group]))
    frame = between(host.client, host.server)
    assert host.server in host.send(egress, frame)
    host.integration.unwire(host.client.id)
    assert host.send(egress, frame) == {}


def test_a_router_cannot_be_led_to_send_a_chains_packet_to_the_network(host):
    first, second = host.group(), host.group()
    host.run(chain(host.client, [first, second], "udp"))
    egress, following = sides(first)[1], sides(second)[0]

    def sent(source, destination, mac):
        return host.send(egress, ethernet(egress.mac, mac, datagram(source, destination))).keys()

    for destination, mac in (
        (address(host.server), BROADCAST),
        ("239.1.1.1", "01:00:5e:01:01:01"),
        ("169.254.169.254", host.server.mac),
    ):
        assert sent(address(host.client), destination, mac) == {following}
        if destination != address(host.server):
            assert host.server in sent(address(egress), destination, mac)


@pytest.mark.parametrize("shared", [False, True])
def test_a_function_may_rewrite_only_the_destination_mac(host, shared):
    ingress, egress = sides(group := host.group(shared=shared))
    host.run(chain(host.client, [group]))
    frame = between(host.client, host.server)
    assert host.send(host.client, frame).keys() == {ingress}
    left = host.send(egress, frame)
    assert left[host.server][12:] == frame[12:]
    # As a wire would pass on what was flooded to it.
    assert host.send(egress, left[host.server]) == {}
    assert host.send(egress, between(host.client, host.server, to=54)) == {}


def test_a_shared_nat_needs_no_mapping_and_says_so_when_it_does(host):
    nat, one, two = host.group(shared=True), host.group(), host.group()
    inside, outside = sides(nat)
    chains = [
        chain(host.client, [nat, group], f"udp,tp_dst={port}", host.server)
        for group, port in ((one, 53), (two, 54))
    ]
    host.run(*chains)
    for group, port in ((one, 53), (two, 54)):
        translated = between(outside, host.server, to=port)
        assert host.send(outside, translated).keys() == {sides(group)[0]}
        reply = between(host.server, outside, to=4000, sport=port)
        assert host.send(host.server, reply).keys() == {sides(group)[1]}
        back = ethernet(
            inside.mac,
            host.client.mac,
            datagram(address(host.server), address(host.client), 4000, port),
        )
        assert host.client in host.send(inside, back)
    chains.append(chain(host.plug(), [nat], "udp,tp_dst=54"))
    assert {each.state for each in host.run(*chains)} == {State.ACTIVE}
    assert host.send(outside, translated) == {}

    def told():
        frame = translated.hex()
        host.br_int.appctl("netdev-dummy/receive", outside.id, frame)
        return all("ppg_n_tuple_mapping" in each.reason for each in host.run(*chains))

    eventually(told, "the plans to name the drops", PATIENCE)


def test_replies_go_back_up_a_symmetric_graph(host):
    mapping = {
        "egress_n_tuple": {"destination_port_range_min": 53, "destination_port_range_max": 55}
    }
    first, second = host.group(profile=WIRE, n_tuple_mapping=mapping), host.group(profile=WIRE)
    top = chain(host.client, [first], "udp,tp_dst=53", host.server)
    branch = chain(host.client, [second], "udp,tp_dst=54", remote := host.plug())
    twin = chain(host.client, [third := host.group(profile=WIRE)], "udp,tp_dst=55", host.server)
    below = Graph((top.id,), (), (host.client,), sides(first))
    top = replace(top, graph=Graph(leads=(branch.id, twin.id)))
    host.run(top, replace(branch, graph=below), replace(twin, graph=below))

    def route(port, frame, *ports):
        """Each function passes it on, and the last port gets it."""
        for entering, leaving in zip(ports[::2], (*ports[1::2], None), strict=True):
            arrived = host.send(port, frame)
            assert arrived[entering][12:] == frame[12:] and (len(arrived) == 1 or not leaving)
            port = leaving

    for port, end, groups in (
        (53, host.server, []),
        (54, remote, [second]),
        (55, host.server, [third]),
    ):
        ahead = [side for group in groups for side in sides(group)]
        route(sides(first)[1], between(host.client, end, to=port), *ahead, end)
        reply = between(end, host.client, to=4000, sport=port)
        route(end, reply, *ahead[::-1], *sides(first)[::-1], host.client)


def test_a_function_cannot_flood_the_probers_or_multiply_a_marker(host):
    first, second = (host.group(profile=WIRE, shared=True) for _ in range(2))
    host.run(chain(host.client, [first, second]), chain(host.server, [second, first]))
    egress = sides(first)[1]

    def frame(kind):
        return ethernet(egress.mac, BROADCAST, kind.to_bytes(2) + b"marked".ljust(46))

    assert host.send(egress, frame(MARKER_ETH_TYPE)) == {}

    def limited():
        for _ in range(10):
            answers = [frame(probe.ETH_TYPE).hex()] * 100
            host.br_int.appctl("netdev-dummy/receive", egress.id, *answers)
        return re.search(r"0: packet_count:[1-9]", host.br_int.ofctl("meter-stats"))

    eventually(limited, "the meter to drop answers", PATIENCE)
    host.run()
    assert "meter=" not in host.br_int.ofctl("dump-meters")


def test_a_restarted_agent_does_not_wait_for_another_projects_analysis(host, monkeypatch):
    slow = chain(host.client, [host.group(profile=RULED)], "udp", host.server)
    host.run(slow)
    finish, confined = threading.Event(), analyses.Analyses._confined
    monkeypatch.setattr(
        analyses.Analyses, "_confined", lambda *given: finish.wait(PATIENCE) and confined(*given)
    )
    host.start_agent()
    quick = chain(host.server, [host.group()], project="other")
    try:
        host.run(slow, quick, until=[quick])
        assert host.chains.hooked(host.client.id) and slow.id not in host.chains.states()
        assert host.server in host.send(host.client, between(host.client, host.server))
        assert host.send(host.client, between(host.client, host.server, to=23)) == {}
        # With only the list of its chains, as an earlier release left it, it touches no hook.
        (host.settings.state_path / "hooks-br-int.json").write_text('[{"revision": ')
        host.start_agent()
        assert not host.chains.sync({each.id: each for each in (slow, quick)})
        assert host.server in host.send(host.client, between(host.client, host.server))
    finally:
        finish.set()
    # The process that has limits is the only one to plan a tenant's rules.
    monkeypatch.setattr(planner, "plan", None)
    assert host.run(slow, quick)[0].state is not State.ERROR


def test_a_chain_that_cannot_be_applied_is_never_in_one_change_with_anothers(host, monkeypatch):
    bad, sibling, good = (
        chain(host.client, [host.group()], f"udp,tp_dst={n}", project=project)
        for n, project in enumerate(("one", "one", "two"), 53)
    )
    host.run(bad, sibling, good)
    batches, add = [], host.supervisor.add

    def failing(chains, **options):
        batches.append({each.policy.name for each in chains})
        if bad.name in batches[-1]:
            raise SwitchError("/secret") if len(chains) == 1 else RecursionError()
        return add(chains, **options)

    monkeypatch.setattr(host.supervisor, "add", failing)
    changed = [replace(e, plan=replace(e.plan, moves=())) for e in (bad, sibling, good)]
    reports = host.run(*changed)
    assert [each.state for each in reports] == [State.ERROR, State.ACTIVE, State.ACTIVE]
    assert "secret" not in reports[0].reason
    assert {good.name} in batches[:2] and {sibling.name} in batches
    assert host.send(host.client, between(host.client, host.server)) == {}


def test_chains_that_go_together_cost_the_next_one_a_single_change(host, monkeypatch):
    stays, *going = (chain(host.client, [host.group()], f"udp,tp_dst={n}") for n in range(53, 57))
    host.run(stays, *going)
    sent, bundle = [], Switch.bundle
    monkeypatch.setattr(Switch, "bundle", lambda s, c: sent.append((s.bridge, c)) or bundle(s, c))
    host.run(stays)
    # However many go: their entries close, and then their counts of fragments are read and go.
    assert [name for name, _ in sent] == ["br-int", "br-nfp", "br-nfp"]
    assert not any(each.startswith("flow delete cookie") for each in sent[0][1])
    assert list(bridge.read(host.switch).records) == [stays.name]
    frame = between(host.client, host.server)
    assert host.send(host.client, frame).keys() == {sides(stays.groups[0])[0]}
    host.run(stays)
    left = sorted(host.br_int.ofctl("dump-flows", "--no-stats").splitlines())
    host.start_agent()
    host.run(stays)
    assert sorted(host.br_int.ofctl("dump-flows", "--no-stats").splitlines()) == left


def test_a_new_chain_does_not_wait_for_all_the_links_of_old_ones_to_go(host, monkeypatch):
    old, new = (chain(host.client, [host.group()], f"udp,tp_dst={n}") for n in (53, 54))
    host.run(old)
    monkeypatch.setattr(ports, "REMOVED_AT_ONCE", 2)

    def left():
        host.run(new)
        return sum(old.id[:8] in name for name in host.integration.ports.read().rows)

    assert [left() for _ in range(4)] == [6, 4, 2, 0]


def test_a_chain_that_is_created_anew_does_not_wait_for_the_old_one_to_go(host, monkeypatch):
    group, frame = host.group(), between(host.client, host.server)
    old, new = (chain(host.client, [group]) for _ in range(2))
    monkeypatch.setattr(chains, "LINGER", 600)
    host.start_agent(quiet=600)
    host.run(old)
    host.run()
    assert host.server in host.send(host.client, frame)
    [report] = host.run(new)
    assert (report.state, report.reason) == (State.ACTIVE, "")
    assert host.send(host.client, frame).keys() == {sides(group)[0]}
    assert bridge.read(host.switch).records.keys() == {old.name, new.name}
    # However busy the host stays, they do go.
    now = time.monotonic
    monkeypatch.setattr(chains, "time", SimpleNamespace(monotonic=lambda: now() + 600))
    host.run(newer := chain(host.client, [host.group()], "udp,tp_dst=54"), new)
    assert bridge.read(host.switch).records.keys() == {new.name, newer.name}
    assert not any(old.id[:8] in name for name in host.integration.ports.read().rows)
    monkeypatch.undo()
    host.start_agent()
    host.run(new, newer)


def test_long_rules_are_in_force_before_their_findings_are_known(host, monkeypatch):
    files = {"r": "# padding\n" * (prepared.LONG_RULES // 9) + RULED.files["r"]}
    wall = host.group(profile=replace(RULED, files=files))
    described = chain(host.client, [wall], "udp", host.server)
    finish, explained = threading.Event(), analyses._explained
    monkeypatch.setattr(analyses, "_explained", lambda o: finish.wait(PATIENCE) and explained(o))
    try:
        [report] = host.run(described)
        assert (report.state, report.plan) == (State.PENDING, None)
        assert host.send(host.client, between(host.client, host.server))
        assert host.send(host.client, between(host.client, host.server, to=23)) == {}
    finally:
        finish.set()
    assert eventually(lambda: host.run(described)[0].plan, "the plan", PATIENCE)["classes"]
    assert host.run(described)[0].state is not State.PENDING


def test_the_ports_are_followed_over_a_break_with_the_database(host):
    read = host.integration.ports.read
    assert read() is read()
    host.br_int.vsctl("set", "Port", host.client.id, "tag=7")
    assert read().vlans[host.client.id] == 7
    [control] = host.folder.glob("ovsdb-server.*.ctl")
    subprocess.run(["ovs-appctl", "-t", control, "ovsdb-server/reconnect"], check=True)
    new = host.plug()
    assert read().plugged[new.id] == host.number(new)


def test_a_restarted_agent_first_takes_what_changed_while_it_was_away(host):
    old, new = (chain(host.client, [host.group()], f"udp,tp_dst={n}") for n in (53, 54))
    host.run(old)
    host.start_agent()
    for reported in ({new.id}, {old.id, new.id}):
        assert host.chains.sync({each.id: each for each in (old, new)})
        assert host.chains.states().keys() == reported
        for port, each in ((53, old), (54, new)):
            frame = between(host.client, host.server, to=port)
            assert host.send(host.client, frame).keys() == {sides(each.groups[0])[0]}
