"""`bench scale`: many chains on one bridge, and what it costs to change one of them.

Each chain has a firewall and a mirrored IDS, both on ports of their own. These are patch ports,
each pair a plain wire, since one machine cannot run thousands of functions.
"""

import random
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from nfp_analyzer.fields import Protocol
from sfc_nfp.lab.bench.commands import measure
from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result, computer, in_turn
from sfc_nfp.lab.lifetime import scratch_folder
from sfc_nfp.lab.namespace import LabError, Namespace
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.vswitch import BRIDGE, Cable, VSwitch, vswitch

ROUNDS = 5
CHAINS = 1000
_DEFAULT = "firewalls in line"
_ALLOWED, _FORBIDDEN = 53, 69
_CHAIN = """\
name: c{n}
classifier: ip,nw_dst={network}/24
ports: {{ingress: up, egress: down}}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    authoritative: {offloaded}
    rules: c{n}.rules
    ports: {{ingress: fw{n}-in, egress: fw{n}-out}}
  - {{name: ids, kind: ids, ports: {{ingress: ids{n}-in, egress: ids{n}-out}}}}
"""
_RULES = """\
*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -s {banned}/32 -j DROP
-A FORWARD -d {network}/24 -p udp --dport 53 -j ACCEPT
-A FORWARD -d {network}/25 -p tcp --dport {port} -j ACCEPT
-A FORWARD -d {network}/24 -p tcp --dport 443 -j ACCEPT
COMMIT
"""
_ETH_IP = 0x0800
_BURST = 50


def _network(number: int) -> IPv4Address:
    return IPv4Address("10.0.0.0") + (number << 8)


@dataclass(frozen=True, slots=True)
class _Bridge:
    running: VSwitch
    ends: Namespace
    folder: Path
    count: int

    def write(self, number: int, chance: random.Random, *, offloaded: bool = True) -> Path:
        network, banned = _network(number), IPv4Address("198.18.0.0") + chance.getrandbits(16)
        rules = _RULES.format(network=network, banned=banned, port=1024 + number)
        (self.folder / f"c{number}.rules").write_text(rules)
        path = self.folder / f"c{number}.yaml"
        path.write_text(_CHAIN.format(n=number, network=network, offloaded=offloaded))
        return path

    @property
    def environment(self) -> dict[str, str]:
        return {
            "OS_SFC_NFP__OVS_RUNDIR": str(self.running.folder),
            "OS_SFC_NFP__BRIDGE": BRIDGE,
            "OS_SFC_NFP__STATE_PATH": str(self.folder / "state"),
        }


def run(rounds: int, seed: int, progress: Progress, chains: int = CHAINS) -> Result:
    result, chance = Result("scale", rounds, seed, computer()), random.Random(seed)
    with ExitStack() as stack:
        progress(f"making a bridge for {chains:,} chains, and another for one")
        alone, many = "alone", f"among {chains:,}"
        with ExitStack() as brief:
            bridge = _bridge(brief, chains)
            paths = [bridge.write(number, chance, offloaded=False) for number in range(chains)]
            result.record("apply all", _DEFAULT, measure(("apply", *paths), bridge.environment)[0])
        bridges = {alone: _bridge(stack, 1), many: _bridge(stack, chains)}
        for way, bridge in bridges.items():
            progress(f"applying every chain, {way}")
            paths = [bridge.write(number, chance) for number in range(bridge.count)]
            result.record("apply all", way, measure(("apply", *paths), bridge.environment)[0])
        for number in range(rounds):
            progress(f"changing one chain, round {number + 1} of {rounds}")
            for way in in_turn(bridges, number):
                bridge = bridges[way]
                path = bridge.write(chance.randrange(bridge.count), chance)
                result.record("change one", way, measure(("apply", path), bridge.environment)[0])
        progress("sending an allowed and a forbidden packet through each chain")
        _check(bridges[many])
    for figure, way in (("apply_1000_s", _DEFAULT), ("apply_1000_offloaded_s", many)):
        result.figures[figure] = result.series["apply all", way].median("wall_ms") / 1000
    result.figures["change_s"] = result.series["change one", many].median("wall_ms") / 1000
    result.figures["change_ratio"] = result.ratio("change one", "wall_ms", many, alone)
    result.notes.append(f"Each of the {chains:,} chains passed its allowed packet, and only that.")
    return result


def _bridge(stack: ExitStack, count: int) -> _Bridge:
    running, ends = stack.enter_context(vswitch()), stack.enter_context(Namespace("ends"))
    ends.sysctl({"ipv6/conf/default/disable_ipv6": 1})
    running.connect(Cable(name, ends, name) for name in ("up", "down"))
    operations, ports = [], []
    for function in (f"{kind}{number}" for number in range(count) for kind in ("fw", "ids")):
        for near, far in (("in", "out"), ("out", "in")):
            name, row = f"{function}-{near}", f"{function}_{near}"
            wire = {
                "name": name,
                "type": "patch",
                "options": ["map", [["peer", f"{function}-{far}"]]],
            }
            port = {"name": name, "interfaces": ["named-uuid", f"i{row}"]}
            operations += [
                {"op": "insert", "table": "Interface", "uuid-name": f"i{row}", "row": wire},
                {"op": "insert", "table": "Port", "uuid-name": row, "row": port},
            ]
            ports.append(["named-uuid", row])
    added = [["ports", "insert", ["set", ports]]]
    bridge = {"op": "mutate", "table": "Bridge", "where": [], "mutations": added}
    running.switch.transact(*operations, bridge)
    # Unlike the transaction, this waits for the switch.
    running.switch.vsctl("set", "Bridge", BRIDGE, "other_config:disable-in-band=true")
    return _Bridge(running, ends, stack.enter_context(scratch_folder()), count)


def _check(bridge: _Bridge) -> None:
    kind = socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_IP)
    with bridge.ends.socket(*kind) as wire:
        wire.bind(("down", _ETH_IP))
        wire.settimeout(10)
        for first in range(0, bridge.count, _BURST):
            hosts = [_network(n) + 1 for n in range(first, min(first + _BURST, bridge.count))]
            for host, port in ((h, p) for h in hosts for p in (_FORBIDDEN, _ALLOWED)):
                flow = packets.Flow(IPv4Address("192.0.2.1"), host, Protocol.UDP, 4000, port)
                datagram = packets.whole(flow, packets.udp(flow, b""), 1)
                wire.sendto(datagram, ("up", _ETH_IP, 0, 0, bytes(5) + b"\2"))
            try:
                flows = [packets.Header(wire.recv(2048)).flow for _ in hosts]
            except TimeoutError:
                flows = []
            if {(f.destination, f.destination_port) for f in flows} != {
                (h, _ALLOWED) for h in hosts
            }:
                raise LabError(f"one of the chains from c{first} on gave a wrong verdict")
