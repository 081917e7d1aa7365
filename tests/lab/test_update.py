"""Changing a chain under traffic."""

import threading
import time
from contextlib import ExitStack
from dataclasses import replace

from wire import CLIENT, SERVER, Wire, datagram, udp

from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.switch.apply import apply

CHAIN = """
    name: swap
    moves: []
    functions:
      - {name: fw, kind: iptables, mode: bridged, rules: fw.rules}
      - {name: other, kind: opaque}
"""
RULES = "*filter\n-A FORWARD -p udp --dport 69 -j DROP\nCOMMIT\n"


def test_no_packet_gets_past_a_firewall_that_changes_place(write_chain, start_lab):
    chain = write_chain(CHAIN, {"fw.rules": RULES})
    lab = start_lab(chain, client=[str(CLIENT)], server=[str(SERVER)])
    lab.apply()
    policy = lab.chain.policy
    swapped = replace(lab.chain, policy=replace(policy, functions=policy.functions[::-1]))
    done = threading.Event()
    with ExitStack() as stack:
        wire = Wire(lab, stack)
        forbidden, to = datagram(udp(port=69)), (END_DEVICE, 0x800, 0, 0, bytes(5) + b"\2")

        def flood():
            for _ in range(30_000):
                for _ in range(16):
                    wire.sockets[0].sendto(forbidden, to)
                if done.wait(0.001):
                    return

        sender = threading.Thread(target=flood)
        sender.start()
        stack.callback(sender.join)
        stack.callback(done.set)
        for each in (swapped, lab.chain) * 3:
            apply(lab.switch, each)
            time.sleep(0.05)
        done.set()
        assert [each.flow.destination_port for each in wire.out(datagram(udp()))] == [53]
