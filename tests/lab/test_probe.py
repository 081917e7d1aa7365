"""Probes through a real router, bridge and IDS."""

import signal
import socket
from dataclasses import replace

import pytest

from nfp_analyzer.function import Sides
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.openflow.probe import probe_flows, questions
from sfc_nfp.openflow.program import Pair, Port
from sfc_nfp.switch import bridge
from sfc_nfp.switch.probe import Target, passes
from sfc_nfp.switch.status import status


def target(lab, function):
    [record] = bridge.read(lab.switch).records.values()
    ports = tuple(record.numbers[each] for each in record.functions[function.name].ports)
    return Target(ports, questions(function))


def only_ipv6(function):
    def side(interfaces):
        [each] = interfaces
        return (replace(each, addresses=tuple(a for a in each.addresses if a.version == 6)),)

    sides = Sides(side(function.sides.ingress), side(function.sides.egress))
    return replace(function, sides=sides)


def test_probes_come_back_and_leave_no_trace(edge_lab):
    lab = edge_lab
    lab.apply()
    functions = lab.chain.policy.functions
    router = lab.functions["nat"].namespace
    neighbours = router.run("ip", "-4", "neighbour")
    ipv6 = only_ipv6(lab.functions["nat"].function)
    wanted = {target(lab, each) for each in (*functions, ipv6)}
    for flow in probe_flows(1, ipv6, Pair(*map(Port, target(lab, ipv6).ports))):
        lab.switch.ofctl("add-flow", str(flow))
    before = status(lab.switch)[0]["apps"]["ids/window"]
    ends = [
        end.namespace.socket(socket.AF_PACKET, socket.SOCK_RAW) for end in (lab.client, lab.server)
    ]
    with ends[0], ends[1]:
        for end in ends:
            end.bind((END_DEVICE, 3))
            end.setblocking(False)
        assert passes(lab.switch, wanted, 30) == wanted
        assert len(wanted) == len(functions) + 1
        assert status(lab.switch)[0]["apps"]["ids/window"] == before
        for end in ends:
            with pytest.raises(BlockingIOError):
                end.recv(1)
    assert router.run("ip", "-4", "neighbour") == neighbours


def test_a_stopped_function_does_not_answer(edge_lab):
    lab = edge_lab
    lab.apply()
    ids = target(lab, lab.functions["ids"].function)
    process = lab.engines[0].daemon.process
    process.send_signal(signal.SIGSTOP)
    try:
        passes(lab.switch, [ids], 0.1)
        assert not passes(lab.switch, [ids], 0.3)
    finally:
        process.send_signal(signal.SIGCONT)
    assert passes(lab.switch, [ids], 30) == {ids}
