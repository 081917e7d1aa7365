"""Rules that a switch cannot simply run: the shortcut, logs, and rule counters."""

import os
import signal
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from wire import ACK, CLIENT, FIN, IN_KERNEL, OTHER, SERVER, SYN, Wire, datagram, segment, udp

from nfp_analyzer.fields import Protocol
from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.packets import Flow
from sfc_nfp.lab.verify.report import verify
from sfc_nfp.switch.apply import delete
from sfc_nfp.switch.logger import HEARTBEAT_SECONDS
from sfc_nfp.switch.status import status

RULES = """\
*nat
-A POSTROUTING -s 10.1.0.11 -j SNAT --to-source 192.0.2.1
COMMIT
*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -p tcp --dport 22 -m recent --update --seconds 600 --hitcount 2 -j DROP
-A FORWARD -p tcp --dport 22 -m recent --set -j ACCEPT
-A FORWARD -p udp --dport 123 -m recent --name other ! --rcheck -j ACCEPT
-A FORWARD -p udp --dport 53
-A FORWARD -p udp --dport 53 -j LOG --log-prefix "dns: "
-A FORWARD -p udp --dport 53 -j ACCEPT
COMMIT
"""
CHAIN = """\
name: carried
functions:
  - name: fw
    kind: iptables
    rules: fw.rules
    interfaces: {ingress: lan, egress: wan}
    authoritative: true
    log: fw.log
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("carried")


@pytest.fixture(scope="module")
def lab(folder):
    (folder / "fw.rules").write_text(RULES)
    (folder / "chain.yaml").write_text(CHAIN)
    chain = chainfile.load(folder / "chain.yaml")
    with Lab(chain, client=[str(CLIENT)], server=[str(SERVER)]) as running:
        yield running


@pytest.fixture
def wire(request, lab):
    lab.apply(lab.variant(moves=getattr(request, "param", None)))
    lab.reset()
    with ExitStack() as stack:
        yield Wire(lab, stack, IN_KERNEL)


def converse(wire, flow, first):
    """Whether a connection opens, and then closes in good order."""
    if not wire.out(segment(flow, SYN, first)):
        return False
    back = flow.answer()
    assert wire.back(segment(back, SYN | ACK, 900, first + 1))
    assert wire.out(segment(flow, FIN | ACK, first + 1, 901))
    assert wire.back(segment(back, FIN | ACK, 901, first + 2))
    assert wire.out(segment(flow, ACK, first + 2, 902))
    return True


@pytest.mark.parametrize("wire", [(), (Move.SHORTCUT,), None], indirect=True)
def test_a_reopened_connection_is_judged_again(wire, request):
    flow = Flow(CLIENT, SERVER, Protocol.TCP, 5000, 22)
    assert [converse(wire, flow, n * 100_000) for n in (1, 2, 3)] == [True, True, False]
    serial = request.node.callspec.params["wire"] == ()
    assert (wire.counted("visited"), wire.counted("shortcut")) == ((11, 0) if serial else (3, 8))


def test_udp_is_judged_until_it_is_answered(wire):
    flow = udp(port=123)
    for _ in range(2):
        assert wire.out(datagram(flow))
    assert wire.back(datagram(flow.answer()))
    assert wire.out(datagram(flow))
    assert (wire.counted("visited"), wire.counted("shortcut")) == (2, 2)
    assert wire.back(datagram(replace(flow, source_port=1).answer())) == []


def test_what_the_function_translates_stays_with_it(wire):
    [sent] = wire.out(datagram(udp(OTHER, 123)))
    assert [each.destination for each in wire.back(datagram(sent.flow.answer()))] == [OTHER]
    assert (wire.counted("visited"), wire.counted("shortcut")) == (2, 0)


def test_rules_count_and_log_under_their_own_lines(wire, lab, folder):
    (folder / "fw.log").write_text("")
    assert len(wire.out(datagram(udp()), datagram(udp(OTHER)), datagram(udp(port=9)))) == 2
    assert wire.back(datagram(udp().answer()))
    [function] = status(lab.switch)[0]["functions"]
    hits = {each["line"]: each["packets"] for each in function["rules"] if each["packets"]}
    assert hits == {2: 1, 5: 1, 6: 1, 10: 2, 11: 2, 12: 2}
    assert function["packets"]["visited"] == 0
    lab.vswitch.daemon.wait_until(lambda: (folder / "fw.log").read_text().count("\n") >= 3, 30)
    lines = (folder / "fw.log").read_text().splitlines()
    assert sorted(line.split()[1].rpartition("/")[2] for line in lines) == [
        *["fw.rules:11"] * 2,
        "nat-session",
    ]
    assert any("dns: udp" in line and "nw_src=10.1.0.10" in line for line in lines)
    assert any("nw_src=10.1.0.11" in line and "nw_src=192.0.2.1" in line for line in lines)


def loggers(lab):
    return [int(path.read_text()) for path in lab.switch.rundir.glob("sfc-nfp-logger-*.pid")]


def test_without_its_logger_a_logged_packet_visits_the_function(wire, lab):
    [logger] = loggers(lab)
    os.killpg(logger, signal.SIGKILL)
    ports = count(5000)

    def visits():
        assert wire.out(datagram(udp(source_port=next(ports))))
        return wire.counted("visited")

    lab.vswitch.daemon.wait_until(visits, 10 * HEARTBEAT_SECONDS)
    offloaded = wire.counted("offloaded")
    assert (visits(), wire.counted("offloaded")) == (2, offloaded)


def test_verify_agrees(lab):
    report = verify(lab)
    assert report.differences == 0
    assert report.moves[Move.SHORTCUT] > 0


def test_the_logger_goes_with_its_chain(lab):
    lab.apply()
    [logger] = loggers(lab)
    delete(lab.switch, "carried")
    assert loggers(lab) == []

    def ended():
        with suppress(FileNotFoundError, ProcessLookupError):
            return Path(f"/proc/{logger}/stat").read_text().split()[2] == "Z"
        return True

    lab.vswitch.daemon.wait_until(ended, 30)
