"""The VXLAN ports of a chain that is one host's part of a policy. `apply` makes and removes them.

Each has one peer and one key, so the rest of the program takes it for an ordinary port.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from nfp_analyzer.errors import InputError
from sfc_nfp.chain import Chain, Tunnel
from sfc_nfp.openflow.program import Port
from sfc_nfp.switch import bridge
from sfc_nfp.switch.bridge import Bridge, Operation
from sfc_nfp.switch.client import Switch

UDP_PORT = 24789
KEY_BYTES = 3
_OWNER, _BRIDGE = "sfc-nfp-chain", "sfc-nfp-bridge"


def hashed(text: str, size: int) -> int:
    """To `size` bytes."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size])


def distinct_keys[T: Hashable](things: Iterable[T], spell: Callable[[T], str]) -> dict[T, int]:
    """Hashes, so that two hosts agree without asking. One that two things have goes to neither."""
    found: dict[T, int] = {}
    tried: set[int] = set()
    left, attempt = [*things], 0
    while left:
        rivals: dict[int, list[T]] = defaultdict(list)
        for each in left:
            rivals[hashed(f"{attempt} {spell(each)}", KEY_BYTES)].append(each)
        found |= {its[0]: key for key, its in rivals.items() if len(its) == 1 and key not in tried}
        tried |= rivals.keys()
        left, attempt = [each for each in left if each not in found], attempt + 1
    return found


@contextmanager
def provided(switch: Switch, chains: Sequence[Chain]) -> Iterator[None]:
    """The chains' tunnels exist in the block. After it, those that no program uses are gone."""
    switch.require()
    before = _present(switch)
    names = {chain.policy.name for chain in chains}
    wanted = {port: (chain, each) for chain in chains for port, each in chain.tunnels.items()}
    with ExitStack() as stack:
        if wanted or names.intersection(owner for owner, _ in before.values()):
            stack.callback(remove_unused, switch, names)
        if missing := {port: each for port, each in wanted.items() if port not in before}:
            _add(switch, missing)
        if kept := [_setting(port, wanted[port][1]) for port in wanted.keys() - missing.keys()]:
            switch.transact(*kept)
        yield


def imagined(found: Bridge, chains: Sequence[Chain]) -> Bridge:
    """The bridge as it would be with the chains' tunnels, for a dry run."""
    if not any(chain.tunnels for chain in chains):
        return found
    free = count(max((each.number for each in found.ports.values()), default=0) + 1)
    more = {name: Port(next(free), each.mtu) for c in chains for name, each in c.tunnels.items()}
    return replace(found, ports={**more, **found.ports})


def remove_unused(switch: Switch, chains: Container[str]) -> None:
    """After an update that was cut short, either program's may be in use."""
    ours = {name: its for name, its in _present(switch).items() if its[0] in chains}
    if not ours:
        return
    found = bridge.read(switch)
    going = [
        row
        for name, (chain, row) in ours.items()
        if chain not in found.leftovers
        and (chain not in found.records or name not in found.records[chain].numbers)
    ]
    if going:
        bridge.configure(switch, [ports_mutation(switch.bridge, "delete", going)])


def _present(switch: Switch) -> dict[str, tuple[str, Any]]:
    """By name, the chain of each on this bridge, and its row."""
    ours = [["external_ids", "includes", ["map", [[_BRIDGE, switch.bridge]]]]]
    columns = ["_uuid", "name", "external_ids"]
    [found] = switch.transact({"op": "select", "table": "Port", "where": ours, "columns": columns})
    return {
        r["name"]: (dict(r["external_ids"][1]).get(_OWNER, ""), r["_uuid"]) for r in found["rows"]
    }


def _add(switch: Switch, tunnels: Mapping[str, tuple[Chain, Tunnel]]) -> None:
    operations: list[Operation] = []
    for number, (name, (chain, each)) in enumerate(tunnels.items()):
        labels = {_OWNER: chain.policy.name, _BRIDGE: switch.bridge}
        rows = {
            "Interface": _interface(each),
            "Port": {
                "interfaces": ["named-uuid", f"Interface{number}"],
                "external_ids": ["map", [*labels.items()]],
            },
        }
        operations += (
            {"op": "insert", "table": t, "uuid-name": f"{t}{number}", "row": {"name": name, **row}}
            for t, row in rows.items()
        )
    added = [["named-uuid", f"Port{number}"] for number in range(len(tunnels))]
    bridge.configure(switch, [*operations, ports_mutation(switch.bridge, "insert", added)])
    working = bridge.read(switch).ports
    for name in (each for each in tunnels if each not in working):
        said = switch.vsctl("get", "Interface", name, "error").strip().strip('"')
        raise InputError(f"the switch refused the tunnel {name}: {said}", tunnels[name][0].origin)


def _interface(tunnel: Tunnel) -> dict[str, Any]:
    """Without `local_ip` it would take packets for any of the host's addresses, public ones too."""
    options = {"local_ip": tunnel.local, "remote_ip": tunnel.peer}
    options |= {"key": str(tunnel.key), "dst_port": str(UDP_PORT)}
    return {"type": "vxlan", "options": ["map", [*options.items()]], "mtu_request": tunnel.mtu}


def _setting(name: str, tunnel: Tunnel) -> Operation:
    """Its peer may have another address now."""
    where = [["name", "==", name]]
    return {"op": "update", "table": "Interface", "where": where, "row": _interface(tunnel)}


def ports_mutation(name: str, how: str, rows: list[Any]) -> Operation:
    where, mutations = [["name", "==", name]], [["ports", how, ["set", rows]]]
    return {"op": "mutate", "table": "Bridge", "where": where, "mutations": mutations}
