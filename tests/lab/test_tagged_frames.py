"""Tenants' VLAN tags through a window and a join."""

import socket

import pytest
from wire import datagram, udp

from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.switch.status import status

CHAIN = """
    name: tags
    functions:
      - {name: a, kind: probe}
      - {name: b, kind: probe, max_lag: 0}
      - {name: c, kind: probe, max_lag: 0}
"""
MACS = bytes.fromhex("020000000002020000000001")
PACKET_AUXDATA = 263, 8


@pytest.mark.parametrize("forward", [True, False])
def test_tags_come_out_as_they_went_in(write_chain, start_lab, forward):
    lab = start_lab(write_chain(CHAIN))
    lab.apply()
    kind = socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)
    ends = (lab.client, lab.server)[:: 1 if forward else -1]
    with ends[0].namespace.socket(*kind) as near, ends[1].namespace.socket(*kind) as far:
        far.setsockopt(*PACKET_AUXDATA, 1)
        far.settimeout(2)
        for tags in (
            "8100 0005",
            "8100 8010",
            "8100 0005 8100 0006",
            "8100 0005 8100 0006 8100 0007",
        ):
            frame = MACS + bytes.fromhex(tags + "0800") + datagram(udp(), 40)
            near.sendto(frame, (END_DEVICE, 0))
            got = b""
            while not got.startswith(MACS):
                got, [(_, _, aux)], *_ = far.recvmsg(2048, 64)
            # The kernel has taken the outer tag off.
            assert got[:12] + b"\x81\x00" + aux[17:15:-1] + got[12:] == frame
    [chain] = status(lab.switch)
    counted = [each["packets"] for each in chain["functions"]]
    assert counted[0]["mirrored"] >= 4
    assert [each["joined"] for each in counted[1:]] == [2, 2]
