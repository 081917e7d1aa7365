"""The switch and the real NAT give out ports, each without knowing the other's."""

from ipaddress import ip_address

import pytest
from test_offload_gaps import lab, start  # noqa: F401
from wire import ACK, CLIENT, SERVER, SYN, segment

from nfp_analyzer.fields import Protocol
from nfp_analyzer.plan import Move
from sfc_nfp.lab.verify.packets import Flow

LOGGED = ip_address("10.1.0.99")
"""Its connections open through the function."""


@pytest.mark.parametrize("port", [5000, 50000])
@pytest.mark.parametrize("moves", [[], [Move.OFFLOAD], [Move.OFFLOAD, Move.SHORTCUT]], ids=len)
def test_two_half_open_connections_with_one_port_both_open(lab, start, moves, port):  # noqa: F811
    wire = start(lab.variant(moves=moves))
    flows = [Flow(each, SERVER, Protocol.TCP, port, 80) for each in (CLIENT, LOGGED)]
    seen = [wire.out(segment(each, SYN, 100))[0].flow for each in flows]
    assert port == seen[0].source_port != seen[1].source_port
    for flow, outside in zip(flows, seen, strict=True):
        assert wire.out(segment(flow, SYN, 100))[0].flow == outside
        [answer] = wire.back(segment(outside.answer(), SYN | ACK, 1 << 30, 101))
        assert answer.destination == flow.source
        assert wire.out(segment(flow, ACK, 101, (1 << 30) + 1))[0].flow == outside
    assert wire.counted("offloaded") == 4 * bool(moves)
