"""Each place where the switch's conntrack differs from netfilter's, against the real netfilter."""

import re
import time
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import ip_address
from textwrap import dedent

import pytest
from wire import (
    ACK,
    CLIENT,
    FIN,
    IN_KERNEL,
    OTHER,
    RST,
    SERVER,
    SYN,
    Wire,
    datagram,
    pieces,
    segment,
    udp,
)

from nfp_analyzer.fields import Protocol
from nfp_analyzer.function import Sides
from nfp_analyzer.plan import Host
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Flow
from sfc_nfp.switch.apply import apply
from sfc_nfp.switch.status import status

PUBLIC = ip_address("192.0.2.1")
RULES = """\
*nat
-A PREROUTING -i wan -d 192.0.2.1 -p udp --dport 2222 -j DNAT --to-destination 10.1.0.10:22
-A PREROUTING -i wan -d 192.0.2.1 -p tcp --dport 2222 -j DNAT --to-destination 10.1.0.10:22
-A POSTROUTING -o wan -p udp --dport 123 -j SNAT --to-source 192.0.2.1:4000-4002
-A POSTROUTING -o wan -j SNAT --to-source 192.0.2.1
COMMIT
*filter
:FORWARD DROP [0:0]
{ban}-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -m conntrack --ctstate INVALID -j DROP
-A FORWARD -p udp --dport 69 -j DROP
-A FORWARD -s 10.1.0.99 -j LOG
-A FORWARD -i lan -j ACCEPT
-A FORWARD -d 10.1.0.10 -p udp --dport 22 -j ACCEPT
-A FORWARD -d 10.1.0.10 -p tcp --dport 22 -j ACCEPT
COMMIT
{more}"""
CHAIN = """\
name: gaps
functions:
  - name: gw
    kind: iptables
    rules: gw.rules
    interfaces: {ingress: lan, egress: {name: wan, address: 192.0.2.1/32}}
    authoritative: true
"""


def load(folder, ban="", more="", keys=""):
    (folder / "gw.rules").write_text(RULES.format(ban=ban, more=more))
    (folder / "chain.yaml").write_text(CHAIN + keys)
    return chainfile.load(folder / "chain.yaml")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    chain = load(tmp_path_factory.mktemp("gaps"))
    with Lab(chain, client=[str(CLIENT)], server=[str(SERVER)]) as running:
        yield running


@pytest.fixture
def start(lab):
    with ExitStack() as stack:

        def run(chain=None, host=None):
            lab.apply(chain, host=host)
            lab.reset()
            return Wire(lab, stack, IN_KERNEL)

        yield run
    lab.check()


@pytest.fixture(params=["netfilter", "switch"])
def wire(request, lab, start):
    """Each test's expectations must hold for the serial chain too."""
    running = start(lab.serial() if request.param == "netfilter" else None)
    running.offloads = request.param == "switch"
    return running


def test_fragments_to_a_denied_port_do_not_pass(wire):
    assert wire.out(*pieces(udp(port=69))) == []


def test_small_fragments_pass_and_are_translated_both_ways(wire):
    arrived = wire.out(*pieces(udp()))
    assert [(each.source, each.offset) for each in arrived] == [(PUBLIC, n) for n in (0, 400, 800)]
    answers = wire.back(*pieces(arrived[0].flow.answer()))
    assert [each.destination for each in answers] == [CLIENT] * 3
    assert wire.counted("visited") == (0 if wire.offloads else 6)


def test_without_the_plugin_such_fragments_are_dropped_and_counted(start):
    wire = start(host=Host(plugin=False))
    assert wire.out(*pieces(udp()), *pieces(udp(port=69))) == []
    assert wire.counted("fragments_dropped") == 6


def test_two_pings_with_one_id_are_both_translated(wire):
    flows = [Flow(each, SERVER, Protocol.ICMP) for each in (CLIENT, OTHER)]
    arrived = wire.out(*(packets.whole(f, packets.icmp(f, 8, 0, 7 << 16, b""), 1) for f in flows))
    assert [each.source for each in arrived] == [PUBLIC] * 2
    assert len({each.flow.source_port for each in arrived}) == 2


@pytest.mark.parametrize("flags", [RST, FIN | ACK, SYN | ACK, SYN | FIN, 0])
def test_a_first_packet_that_opens_nothing_is_invalid(wire, flags):
    assert wire.out(segment(Flow(CLIENT, SERVER, Protocol.TCP, 5000, 80), flags)) == []


def test_a_second_unanswered_ack_is_not_established(start, lab, tmp_path):
    """Only the switch's program is changed: were it established there, the ban would drop it."""
    ban = "-A FORWARD -i lan -m conntrack --ctstate ESTABLISHED -j DROP\n"
    wire = start(with_rules(lab, load(tmp_path, ban)))
    flow = Flow(CLIENT, SERVER, Protocol.TCP, 5000, 80)
    for _ in range(2):
        assert [each.source for each in wire.out(segment(flow, ACK, 100, 500))] == [PUBLIC]


def test_a_segment_outside_the_window_does_not_leave(wire):
    flow = Flow(CLIENT, SERVER, Protocol.TCP, 5000, 80)
    [syn] = wire.out(segment(flow, SYN))
    assert wire.back(segment(syn.flow.answer(), SYN | ACK, 900, 101))
    assert wire.out(segment(flow, ACK, 101, 901))
    assert wire.out(segment(flow, RST, 1 << 30, 901)) == []
    assert wire.counted("offloaded") == 3 * wire.offloads


@pytest.mark.parametrize("logged_first", [True, False])
def test_colliding_ports_keep_their_replies_apart(wire, logged_first):
    """A connection of the logged host stays with the function, which picks ports of its own."""
    logged = ip_address("10.1.0.99")
    sources = [logged, CLIENT, OTHER] if logged_first else [CLIENT, OTHER, logged]
    seen = [wire.out(datagram(udp(each)))[0].flow for each in sources]
    assert seen[0].source_port == 5000
    assert len({each.source_port for each in seen}) == 3
    for source, flow in zip(sources, seen, strict=True):
        [reply] = wire.back(datagram(flow.answer()))
        assert (reply.destination, reply.flow.destination_port) == (source, 5000)
        assert wire.out(datagram(udp(source)))[0].flow == flow
    assert wire.counted("offloaded") == 6 * wire.offloads


def test_a_range_keeps_a_port_that_lies_in_it_and_gives_none_outside(wire):
    def port(source, source_port):
        return [h.flow.source_port for h in wire.out(datagram(udp(source, 123, source_port)))]

    assert port(CLIENT, 4002) == [4002]
    assert port(CLIENT, 9999) in ([4000], [4001])
    assert all(4000 <= each < 4002 for _ in range(2) for each in port(OTHER, 4002))


def test_timeouts_are_the_kernels(start, lab):
    wire = start()
    wire.back(datagram(wire.out(datagram(udp()))[0].flow.answer()))
    flow = Flow(CLIENT, SERVER, Protocol.TCP, 5000, 80)
    wire.back(segment(wire.out(segment(flow, SYN))[0].flow.answer(), SYN | ACK, 900, 101))
    wire.out(segment(flow, ACK, 101, 901))
    table = lab.switch.appctl("dpctl/dump-conntrack", "-s")
    entries = re.findall(rf"^(\w+),orig=\(src={CLIENT},.*timeout=(\d+)", table, re.M)
    left = {kind: int(n) for kind, n in entries}
    assert left == {"udp": pytest.approx(120, abs=10), "tcp": pytest.approx(432_000, abs=10)}


def with_rules(lab, chain):
    """The lab's chain, with the rules and connection table of another."""
    [old], [new] = lab.chain.policy.functions, chain.policy.functions
    policy = replace(lab.chain.policy, functions=(replace(old, behaviour=new.behaviour),))
    deployment = replace(lab.chain.deployments["gw"], conntrack=chain.deployments["gw"].conntrack)
    return replace(lab.chain, policy=policy, deployments={"gw": deployment})


def test_an_expired_connection_admits_no_reply(start, lab, tmp_path):
    keys = "    conntrack: {timeouts: {udp_timeout: 1}}\n"
    wire = start(with_rules(lab, load(tmp_path, keys=keys)))
    [sent] = wire.out(datagram(udp()))
    time.sleep(1.2)
    assert [h for h in wire.back(datagram(sent.flow.answer())) if h.source == SERVER] == []


def test_timeouts_hold_after_a_restart_and_at_any_length(start, lab, tmp_path):
    """The switch would count this many milliseconds as 704."""
    keys = "    conntrack: {timeouts: {udp_timeout: 4294968}}\n"
    chain = with_rules(lab, load(tmp_path, keys=keys))
    lab.apply(chain)
    lab.vswitch.restart()
    start(chain).out(datagram(udp()))
    [left] = re.findall(
        r"^udp,.*timeout=(\d+)", lab.switch.appctl("dpctl/dump-conntrack", "-s"), re.M
    )
    assert int(left) > 4_294_000


def test_a_table_may_be_larger_than_the_switchs_default(start, lab, tmp_path):
    start(with_rules(lab, load(tmp_path, keys="    conntrack: {size: 5000000}\n")))
    assert int(lab.switch.appctl("dpctl/ct-get-maxconns")) > 5_000_000


def test_tables_keep_their_size_beside_limits_in_the_database(start, lab, tmp_path):
    if lab.switch.release() < (3, 3):
        pytest.skip("the database holds limits from Open vSwitch 3.3")
    start()
    lab.switch.vsctl("set-zone-limit", "netdev", "7", "100")
    try:
        wire = start(with_rules(lab, load(tmp_path, keys="    conntrack: {size: 2}\n")))
        assert len(wire.out(*(datagram(udp(source_port=5000 + n)) for n in range(5)))) == 2
        start(lab.serial())
    finally:
        lab.switch.vsctl("del-zone-limit", "netdev", "7")


def test_a_full_table_lets_nothing_leave_untranslated(start, lab, tmp_path):
    wire = start(with_rules(lab, load(tmp_path, keys="    conntrack: {size: 4}\n")))
    arrived = wire.out(*(datagram(udp(source_port=5000 + n)) for n in range(10)))
    assert [each.source for each in arrived] == [PUBLIC] * 4
    assert wire.counted("unjudged") == 6


def test_a_helper_keeps_the_function_in_line(start, lab, tmp_path):
    more = "*raw\n-A PREROUTING -p tcp --dport 21 -j CT --helper ftp\nCOMMIT\n"
    wire = start(with_rules(lab, load(tmp_path, more=more)))
    data = Flow(SERVER, PUBLIC, Protocol.TCP, 20, 6000)
    wire.back(segment(data, SYN))
    wire.out(datagram(udp()))
    assert wire.counted("offloaded") == wire.counted("denied") == 0
    assert wire.counted("visited") >= 2


def test_an_expiring_ttl_is_answered_in_both_directions(wire):
    [sent] = wire.out(datagram(udp()))
    [error], onward = wire.send(0, datagram(udp(ttl=1)))
    assert (error.icmp_type, error.quoted.source, onward) == (11, CLIENT, [])
    onward, [error] = wire.send(1, datagram(replace(sent.flow.answer(), ttl=1)))
    assert (error.icmp_type, error.source, error.quoted.destination) == (11, PUBLIC, PUBLIC)
    assert onward == []


def test_oversize_packets_are_answered_or_fragmented(tmp_path, start_lab):
    (tmp_path / "gw.rules").write_text(RULES.format(ban="", more=""))
    (tmp_path / "chain.yaml").write_text(
        CHAIN.replace("ingress: lan", "ingress: {name: lan, mtu: 1400}")
    )
    chain = chainfile.load(tmp_path / "chain.yaml")
    lab = start_lab(chain, client=[str(CLIENT)], server=[str(SERVER)])
    for variant in (lab.serial(), lab.chain):
        lab.apply(variant)
        lab.reset()
        with ExitStack() as stack:
            wire = Wire(lab, stack, IN_KERNEL)
            back = wire.out(segment(Flow(CLIENT, SERVER, Protocol.TCP, 5000, 80), SYN))[
                0
            ].flow.answer()
            assert wire.back(segment(back, SYN | ACK, 900, 101))
            onward, [error] = wire.send(
                1, packets.whole(back, packets.tcp(back, ACK, 901, 101, bytes(1361)), 1)
            )
            assert (error.icmp_type, error.data[26:28], onward) == (3, (1400).to_bytes(2), [])
            assert error.quoted.destination == PUBLIC
            back = wire.out(datagram(udp()))[0].flow.answer()
            [without_df] = packets.fragments(back, packets.udp(back, bytes(1450)), 7, 1480)
            assert [each.destination for each in wire.back(without_df)] == [CLIENT] * 2
            forwarded = Flow(SERVER, PUBLIC, Protocol.TCP, 7000, 2222)
            reply = wire.back(segment(forwarded, SYN))[0].flow.answer()
            assert wire.out(segment(reply, SYN | ACK, 900, 101))
            assert wire.back(segment(forwarded, ACK, 101, 901))
            large = packets.tcp(reply, ACK, 901, 101, bytes(1400))
            sent = wire.out(*packets.fragments(reply, large, 7, 1480))
            assert {(each.source, each.flow.source_port) for each in sent} == {(PUBLIC, 2222)}
    assert status(lab.switch)[0]["functions"][0]["packets"]["offloaded"] == 2


def test_nothing_leaves_untranslated_once_its_rule_is_gone(start, lab, tmp_path):
    wire = start()
    assert wire.back(datagram(wire.out(datagram(udp()))[0].flow.answer()))
    load(tmp_path)
    (tmp_path / "gw.rules").write_text(
        "*filter" + RULES.format(ban="", more="").split("*filter")[1]
    )
    apply(lab.switch, with_rules(lab, chainfile.load(tmp_path / "chain.yaml")))
    lab.vswitch.drop_cached_flows()
    assert wire.out(datagram(udp())) == []


def test_filters_see_a_forwarded_port_as_translated(wire):
    inbound = Flow(SERVER, PUBLIC, Protocol.UDP, 7000, 2222)
    for _ in range(2):
        [arrived] = wire.back(datagram(inbound))
        assert (arrived.destination, arrived.flow.destination_port) == (CLIENT, 22)
    [reply] = wire.out(datagram(arrived.flow.answer()))
    assert (reply.source, reply.flow.source_port) == (PUBLIC, 2222)
    assert wire.counted("offloaded") == 3 * wire.offloads


@pytest.mark.parametrize("answered", [True, False])
def test_a_new_ban_reaches_open_connections_and_spares_the_rest(start, lab, tmp_path, answered):
    wire = start()
    seen = [wire.out(datagram(udp(each)))[0].flow for each in (CLIENT, OTHER)]
    if answered:
        assert len(wire.back(*(datagram(each.answer()) for each in seen))) == 2
    apply(lab.switch, with_rules(lab, load(tmp_path, "-A FORWARD -s 10.1.0.10 -j DROP\n")))
    lab.vswitch.drop_cached_flows()
    assert [h.flow for h in wire.out(datagram(udp()), datagram(udp(OTHER)))] == [seen[1]]


def test_macs_are_learned_from_the_function(start, lab):
    [function] = lab.chain.policy.functions
    sides = function.sides.ingress, function.sides.egress
    bare = Sides(*((replace(side, mac=None, routes=()),) for [side] in sides))
    policy = replace(lab.chain.policy, functions=(replace(function, sides=bare),))
    wire = start()
    apply(lab.switch, replace(lab.chain, policy=policy))

    def exchange(source_port):
        lab.vswitch.drop_cached_flows()
        [sent] = wire.out(datagram(udp(source_port=source_port)))
        [reply] = wire.back(datagram(sent.flow.answer()))
        assert (sent.source, sent.ttl, reply.destination) == (PUBLIC, 63, CLIENT)
        return wire.counted("visited"), wire.counted("offloaded")

    assert exchange(5000) == (2, 0)
    assert exchange(5001) == (2, 2)
    assert exchange(5000) == (4, 2), "a connection stays with its owner"
    lab.switch.ofctl("del-flows", "table=32,ip,nw_dst=198.51.100.10")
    assert exchange(5001) == (4, 4), "and outlives what was learned"


def test_ipv6_nat_stays_with_the_function(tmp_path, start_lab):
    rules = "*nat\n-A POSTROUTING -o wan -j SNAT --to-source 2001:db8::1\nCOMMIT\n"
    (tmp_path / "gw.rules").write_text(rules)
    (tmp_path / "chain.yaml").write_text(dedent(CHAIN))
    plan = start_lab(chainfile.load(tmp_path / "chain.yaml")).apply().plan
    assert not any(hop.offload for hop in plan.hops)
    assert all("ICMPv6" in each.reasons[0].text for each in plan.classes)
