"""A balancer's servers are neither reached, nor answer, under their own addresses."""

import socket
from contextlib import ExitStack
from ipaddress import ip_address

import pytest
from wire import CLIENT, IN_KERNEL, SERVER, Wire, datagram

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Protocol
from sfc_nfp.lab.verify.packets import Flow
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.switch.apply import apply
from sfc_nfp.switch.status import status

VIRTUAL = ip_address("192.0.2.80")
CHAIN = """
    name: balanced
    ports: {ingress: client, egress: server}
    classifier: udp,nw_dst=192.0.2.80,tp_dst=53
    functions:
      - name: l4
        kind: l4-balancer
        params: {address: 192.0.2.80, port: 53, protocol: udp, servers: [SERVERS]}
"""


def test_a_server_with_connections_stays_while_the_classifier_needs_it(write_chain, start_lab):
    def listing(servers):
        return write_chain(CHAIN.replace("SERVERS", servers))

    lab = start_lab(listing(str(SERVER)), client=[str(CLIENT)], server=[str(SERVER)])
    lab.apply()
    draining = f"{{address: {SERVER}, weight: 0}}"
    with ExitStack() as stack:
        wire = Wire(lab, stack, IN_KERNEL)
        [request] = wire.out(datagram(Flow(CLIENT, VIRTUAL, Protocol.UDP, 5000, 53)))
        apply(lab.switch, listing(f"{draining}, 10.2.0.5"))
        apply(lab.switch, listing(f"{draining}, 10.2.0.6"))
        with pytest.raises(InputError, match=f"connections to {SERVER} port 53"):
            apply(lab.switch, listing("10.2.0.6"))
        assert [each.source for each in wire.back(datagram(request.flow.answer()))] == [VIRTUAL]
    lab.switch.appctl("dpctl/flush-conntrack")
    assert apply(lab.switch, listing("10.2.0.6")).changed


def test_two_priority_tags_do_not_hide_a_packet_for_a_server(write_chain, start_lab):
    text = CHAIN.replace("SERVERS", str(SERVER)).replace("classifier:", "#")
    lab = start_lab(write_chain(text), client=[str(CLIENT)], server=[str(SERVER)])
    lab.apply()
    header = bytes.fromhex("020000000002 020000000001 8100 0000 8100 0000 0800")
    with lab.client.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.sendto(header + datagram(Flow(CLIENT, SERVER, Protocol.UDP, 5000, 53)), (END_DEVICE, 0))
    with ExitStack() as stack:
        # This one shows that the switch has dealt with the frame before it.
        assert Wire(lab, stack, IN_KERNEL).out(datagram(Flow(CLIENT, VIRTUAL, Protocol.UDP, 1, 53)))
    lab.switch.settle()
    assert status(lab.switch)[0]["functions"][0]["packets"]["unjudged"] == 1
