"""Owners that share a switch's ports: no packet of one reaches another, or draws its replies."""

import socket
import time
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import ip_address
from itertools import count
from pathlib import Path

import pytest
import yaml
from wire import CLIENT, SERVER, Wire, datagram, pieces, udp

from sfc_nfp import chainfile
from sfc_nfp.lab import wiring
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.packets import Header
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.shadow import process as shadow
from sfc_nfp.switch.status import status

NAT, BRANCH = ip_address("192.0.2.1"), ip_address("10.2.0.10")
FILTER = {"kind": "iptables", "mode": "bridged", "rules": "fw.rules", "authoritative": True}
FUNCTIONS = {
    "nat": {
        "kind": "iptables",
        "rules": "nat.rules",
        "authoritative": True,
        "interfaces": {"ingress": "lan", "egress": {"name": "wan", "address": f"{NAT}/24"}},
    },
    "fw": FILTER,
    "acl": FILTER,
    "sorter": {"kind": "ids", "outputs": ["clean", {"name": "suspect", "tag": 7}]},
}
SORTED = ["ingress sorter", "sorter/clean egress", "sorter/suspect acl", "acl egress"]
PIPELETS = {
    "shop": ("near", "udp,nw_src=10.1.0.0/24,tp_dst=53", ["nat", "fw"], None),
    "guest": ("near", "udp,nw_src=192.0.2.0/24,tp_dst=53", ["fw"], None),
    "twin": ("far", "udp,nw_src=10.1.0.0/24,tp_dst=53", ["fw"], None),
    "clock": ("far", "udp,nw_src=10.1.0.0/24,tp_dst=123", ["sorter", "acl"], SORTED),
    "branch": ("far", "ip,nw_src=10.2.0.0/24", ["acl"], None),
}
RULES = {
    "fw.rules": "*filter\n-A FORWARD -p udp --sport 69 -j DROP\nCOMMIT\n",
    "nat.rules": f"*nat\n-A POSTROUTING -s {CLIENT} -j SNAT --to-source {NAT}\nCOMMIT\n",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("merged")
    files = {**RULES, "all": yaml.safe_dump({"name": "all", "pipelets": [*PIPELETS]})}
    for name, (port, classifier, functions, edges) in PIPELETS.items():
        given = {
            "name": name,
            "classifier": classifier,
            "ports": {"ingress": port, "egress": "core"},
            "functions": [{"name": each, **FUNCTIONS[each]} for each in functions],
        }
        if edges:
            given["edges"] = [dict(zip(("from", "to"), e.split(), strict=True)) for e in edges]
        files[name] = yaml.safe_dump(given)
    for name, text in files.items():
        (folder / name).write_text(text)
    with Lab(chainfile.load(folder / "all"), client=[str(CLIENT)], server=[str(SERVER)]) as running:
        yield running


class Ends(Wire):
    """The client has the ports `near` and `far`, and the server `core`."""

    def __init__(self, lab, stack, kind=0x800):
        super().__init__(lab, stack)
        (far,) = lab.client.further.values()
        places = {"near": (lab.client, END_DEVICE), "far": (lab.client, far)}
        self.kind, self.at = kind, {}
        for name, (end, device) in (places | {"core": (lab.server, END_DEVICE)}).items():
            opened = stack.enter_context(end.namespace.socket(socket.AF_PACKET, socket.SOCK_DGRAM))
            end.namespace.call(lambda opened=opened, device=device: opened.bind((device, kind)))
            self.at[name] = opened, device
        self.sockets = [opened for opened, _ in self.at.values()]

    def put(self, port, *frames, mac=bytes(5) + b"\2"):
        """What then arrives, by port."""
        opened, device = self.at[port]
        for each in frames:
            opened.sendto(each, (device, self.kind, 0, 0, mac))
        arrived = {}
        while ready := self._next_arrivals():
            for each in ready:
                name = [*self.at][self.sockets.index(each)]
                arrived.setdefault(name, []).append(each.recv(2048))
        return arrived


@pytest.fixture(params=["planned", "serial"])
def ends(lab, request):
    lab.apply(lab.serial() if request.param == "serial" else lab.chain)
    with ExitStack() as stack:
        yield Ends(lab, stack)


def sources(arrived):
    return {port: [Header(each).source for each in frames] for port, frames in arrived.items()}


def test_no_owner_sends_with_the_source_of_another(ends):
    shop, untranslated = udp(), udp(CLIENT + 1)
    assert sources(ends.put("near", datagram(shop), datagram(untranslated))) == {"core": [NAT]}
    assert sources(ends.put("far", datagram(untranslated))) == {"core": [CLIENT + 1]}
    guests = datagram(udp(NAT)), datagram(udp(NAT + 1)), *pieces(udp(NAT))
    assert sources(ends.put("near", *guests)) == {"core": [NAT + 1]}
    for source, port in ((NAT, "near"), (NAT + 1, "near"), (CLIENT + 1, "far")):
        arrived = ends.put("core", datagram(udp(source).answer()))
        assert [Header(each).destination for each in arrived.pop(port)] == [
            CLIENT if source == NAT else source
        ]
        assert not arrived


def test_fragments_that_pass_straight_draw_no_owners_replies(ends):
    """They enter, since only their ports show that they are not the shop's."""
    flow = udp(port=123)
    assert [*ends.put("far", datagram(flow))] == ["core"]
    assert len(ends.put("near", *pieces(flow))["core"]) == 3
    assert [*ends.put("core", datagram(flow.answer()))] == ["far"]


def test_what_the_egress_side_opens_goes_to_its_owner(ends):
    ping = udp(BRANCH).answer().as_icmp()
    opening = packets.fragments(ping, packets.icmp(ping, 8, 0, 1, bytes(600)), 9, 400)
    arrived = ends.put("core", datagram(udp(BRANCH).answer()), *opening)
    assert sources(arrived) == {"far": [SERVER] * 3}


def test_an_owner_that_answers_another_does_not_choose_that_ones_way_back(lab, ends):
    """The core sends each packet back in. The branch's link is also the clock's for suspects."""
    flow = replace(udp(port=123), destination=BRANCH)
    for each in (flow, flow.answer()):
        assert [*ends.put("far", datagram(each))] == ["core"]
        assert [*ends.put("core", datagram(each))] == ["far"]
    met = [(e["owner"], e["function"]) for e in status(lab.switch)[0]["owners"] if e["in"]]
    assert met == [("branch", "acl")] * 2 + [("clock", "sorter")] * 2


def test_arp_reaches_the_ports_of_owners_that_have_no_router(lab):
    path = Path(lab.chain.origin.file).with_name("bridged")
    path.write_text("{name: all, pipelets: [guest, twin]}")
    lab.apply(wiring.wire(chainfile.load(path), lab.options.mtu))
    request = bytes([0, 1, 8, 0, 6, 4, 0, 1, 2, *bytes(5)]) + SERVER.packed + bytes(10)
    with ExitStack() as stack:
        ends = Ends(lab, stack, 0x806)
        for port, others in {"core": ["far", "near"], "near": ["core"], "far": ["core"]}.items():
            arrived = ends.put(port, request, mac=b"\xff" * 6)
            assert sorted(name for name in arrived for _ in arrived[name]) == others


def test_a_merged_policy_in_shadow_names_the_function_that_disagrees(lab):
    record = lab.apply(replace(lab.chain, policy=replace(lab.chain.policy, shadow=True))).record
    ports, rule = count(7000), ("FORWARD", "-d", str(SERVER + 1), "-j", "DROP")
    lab.functions["acl"].namespace.run("iptables", "-I", *rule)
    try:
        with ExitStack() as stack:
            ends, deadline = Ends(lab, stack), time.monotonic() + 120
            while not (found := shadow.report(lab.switch, record)).get("examples"):
                assert time.monotonic() < deadline, found
                assert ends.put("near", datagram(udp(source_port=next(ports))))
                flow = udp(BRANCH, source_port=next(ports))
                assert not ends.put("far", datagram(replace(flow, destination=SERVER + 1)))
    finally:
        lab.functions["acl"].reset_netfilter()
    assert [(each["function"], each["kind"]) for each in found["examples"]] == [("acl", "dropped")]
    assert {each["name"] for each in found["functions"] if each["compared"]} == {"nat", "fw", "acl"}
    owned = {
        (e["owner"], e["function"], e["direction"]): e for e in status(lab.switch)[0]["owners"]
    }
    assert owned["branch", "acl", "forward"]["dropped"] > 0
    assert owned["clock", "acl", "forward"]["in"] == 0
