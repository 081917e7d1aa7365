"""iptables' limits in the switch, against the same rules in the real kernel."""

import time
from contextlib import ExitStack
from dataclasses import replace

import pytest
import yaml
from test_detectors import ENDS, both_versions, flow, says
from wire import ACK, FIN, IN_KERNEL, RST, SYN, Wire, segment

from nfp_analyzer.fields import Protocol
from nfp_analyzer.plan import Host
from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.switch.status import status

HOST = Host(modules=frozenset({"hashlimit", "connlimit"}))
HASHED = "-m hashlimit --hashlimit-name {} --hashlimit-{} 1/hour --hashlimit-htable-expire 99999999"
RULES = """\
-P FORWARD DROP
-N slow
{tracking}
-A FORWARD -p udp --dport 1:9
-A FORWARD -p udp --dport 1 -m limit --limit 1/sec --limit-burst 20 -j ACCEPT
-A FORWARD -p udp --dport 2 -j slow
-A slow -m limit --limit 1/hour --limit-burst 3 -j RETURN
-A slow -j DROP
-A FORWARD -p udp --dport 3:4 {above} --hashlimit-mode srcip --hashlimit-srcmask {pairs} -j DROP
-A FORWARD -p udp --dport 2:3 -j ACCEPT
-A FORWARD -p udp --dport 4 {upto} --hashlimit-burst 2 --hashlimit-mode srcport -j ACCEPT
-A FORWARD -p tcp --syn --dport 80 -m connlimit --connlimit-above 2 -j DROP
-A FORWARD -p tcp -j ACCEPT
"""
TRACKED = "-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT"
TRACKING = {"plain": "", "tracked": TRACKED}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    functions = []
    for name, tracking in TRACKING.items():
        for program, pairs in (("iptables", 31), ("ip6tables", 127)):
            above, upto = HASHED.format("a", "above"), HASHED.format("b", "upto")
            text = RULES.format(tracking=tracking, above=above, upto=upto, pairs=pairs)
            lines = (f"{program} {line}\n" for line in text.splitlines() if line)
            (folder / f"{name}.{program}").write_text("".join(lines))
        rules = [f"{name}.iptables", f"{name}.ip6tables"]
        keys = {"authoritative": True, "split_limits": True}
        functions.append({"name": name, "kind": "iptables", "rules": rules, **keys})
    (folder / "chain.yaml").write_text(yaml.dump({"name": "limits", "functions": functions}))
    clients, servers = ([str(each[side]) for each in ENDS.values()] for side in (0, 1))
    with ExitStack() as stack:
        chain = chainfile.load(folder / "chain.yaml")
        lab = stack.enter_context(Lab(chain, client=clients, server=servers))
        yield lab, {version: Wire(lab, stack, IN_KERNEL, ipv6=version == 6) for version in ENDS}
        lab.check()


def metered(wire, version):
    """The burst passes, and at most one more for each second that it takes."""
    start = time.monotonic()
    passed = len(wire.out(*(says(flow(version, port=1), b"") for _ in range(60))))
    return 20 <= passed <= 21 + time.monotonic() - start < 60


def rationed(wire, version):
    """For each kind of datagram in turn, how many of four pass."""
    base = flow(version)
    kinds = [(2, 0, 0), (3, 0, 0), (3, 1, 0), (4, 2, 0), (4, 2, 1), (4, 4, 0), (4, 4, 2)]
    flows = (
        replace(base, destination_port=port, source=base.source + host, source_port=2000 + own)
        for port, host, own in kinds
    )
    return [len(wire.out(*[says(each, b"")] * 4)) for each in flows]


def connections(wire, version):
    """Whether each attempt opens."""

    def attempt(host=0):
        its = flow(version, Protocol.TCP, 80)
        its = replace(its, source=its.source + host)
        # The kernel looks for closed connections only once a jiffy, and `out` takes longer.
        opened.append(len(wire.out(segment(its, SYN, 99))) == 1)
        if opened[-1]:
            assert wire.back(segment(its.answer(), SYN | ACK, 7, 100))
            assert wire.out(segment(its, ACK, 100, 8))
        return its

    opened = []
    first, second, _, _ = attempt(), attempt(), attempt(), attempt(host=1)
    assert wire.out(segment(second, RST, 1 << 30))
    assert wire.out(segment(first, FIN | ACK, 100, 8))
    attempt()
    assert wire.back(segment(first.answer(), FIN | ACK, 8, 101))
    assert wire.out(segment(first, ACK, 101, 9))
    attempt(), attempt()
    assert wire.back(segment(second.answer(), RST | ACK, 8, 100))
    attempt(), attempt()
    return opened


@both_versions
@pytest.mark.parametrize("name", TRACKING)
def test_the_switch_lets_through_what_the_kernel_does(site, name, version):
    lab, wire = site[0], site[1][version]

    def play():
        return [each(wire, version) for each in (metered, rationed, connections)]

    lab.apply(lab.variant(only=[name]), host=HOST)
    in_switch = play()
    [function] = status(lab.switch)[0]["functions"]
    assert not function["packets"]["visited"]
    assert max(each["packets"] for each in function["rules"]) == 60 + 7 * 4
    lab.apply(lab.variant(only=[name], moves=()))
    opened = [True, True, False, True, False, True, False, True, False]
    assert in_switch == play() == [True, [3, 4, 1, 2, 1, 0, 1], opened]
