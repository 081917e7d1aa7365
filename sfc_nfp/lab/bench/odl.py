"""`bench odl`: a chain through OpenDaylight, and a bundle against its flow model."""

import random
import time
from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Address
from itertools import cycle, islice, product
from pathlib import Path

from sfc_nfp.lab.bench import scene, signatures, ways, workloads
from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result, Sample, in_turn
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import scratch_folder
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.odl import managed
from sfc_nfp.lab.odl.managed import PATIENCE, Managed
from sfc_nfp.odl import link, model
from sfc_nfp.odl.relay import Relayed

ROUNDS = 9
WARMING = 5
FLOWS = 1000
UPDATES = 24
RATE = 10_000
CONNECTIONS = 8
FLOW_MODEL, BUNDLE = "ODL's flow model", "bundle"

_FEATURES = ("odl-openflowplugin-app-forwardingrules-manager",)
_TABLE = 200
_FIRST = IPv4Address("198.18.0.0")
_POLL = 0.02
"""Each look starts a process, which takes CPU from the flow model."""


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("odl", rounds, seed)
    with scratch_folder() as folder:
        chain = signatures.add_rules(workloads.nat_firewall_ids(folder, seed), folder)
        with Lab(chain, progress=progress) as lab:
            odl = managed.start(lab, progress, folder / "odl", _FEATURES)
            _put(odl, result, progress)
            _deliver(odl, result, progress)
            odl.check()
        _update(folder / "odl", result, progress)
    return result


def _record(result: Result, number: int, test: str, way: str, work: Callable[[], object]) -> None:
    """Rounds with a negative number only warm it up."""
    start = time.perf_counter()
    work()
    if number >= 0:
        wall = {"wall_ms": 1000 * (time.perf_counter() - start)}
        result.record(test, way, Sample(wall, Coverage()))


def _put(odl: Managed, result: Result, progress: Progress) -> None:
    progress("timing a PUT until it is ACTIVE")
    chain, test = managed.stored(ways.authoritative(odl.lab)), "PUT until ACTIVE"
    [rules] = chain["functions"][1]["files"]
    text = rules["text"]
    for number in range(-WARMING, result.rounds):
        for step, way in enumerate(("a new chain", "one rule changed")):
            # No two are alike, so nothing that was read or planned before can be used again.
            ban = f"-A FORWARD -s {_FIRST + 2 * (number + WARMING) + step} -j DROP\n"
            rules["text"] = text.replace("-A FORWARD", f"{ban}-A FORWARD", 1)
            _record(result, number, test, way, partial(odl.apply, chain))
            odl.until(chain["name"], lambda status: "plan" in status["switch"][0])
        odl.delete(chain["name"])
    result.figures["put_to_active_s"] = result.series[test, "a new chain"].median("wall_ms") / 1000


def _deliver(odl: Managed, result: Result, progress: Progress) -> None:
    progress(f"timing {FLOWS:,} flows each way")
    switch, restconf, test = odl.lab.switch, odl.client.restconf, f"{FLOWS:,} flows"
    relayed = Relayed(switch.rundir, switch.bridge, restconf=restconf)
    addresses = [_FIRST + number for number in range(FLOWS)]
    lines = [
        f"flow add table={_TABLE},priority=1,ip,nw_dst={e},actions=output:1" for e in addresses
    ]
    node = f"data/opendaylight-inventory:nodes/node=openflow%3A{link.datapath_id(switch)}"
    path = f"{node}/flow-node-inventory:table={_TABLE}"
    table = {"flow-node-inventory:table": [{"id": _TABLE, "flow": [*map(_flow, addresses)]}]}

    def holds(count: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while switch.total("flow", f"table={_TABLE}") != count:
            if time.monotonic() > deadline:
                raise LabError(f"measuring failed: the switch did not come to hold {count} flows")
            time.sleep(_POLL)

    def timed(write: Callable[[], object]) -> None:
        write()
        holds(FLOWS)

    steps: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        FLOW_MODEL: (
            partial(restconf.request, "PUT", path, table),
            partial(restconf.request, "DELETE", path),
        ),
        # Like the flow model, this leaves the switch's cache alone.
        BUNDLE: (
            partial(relayed.bundle, lines, renewal=True),
            partial(relayed.bundle, [f"flow delete table={_TABLE}"], renewal=True),
        ),
    }
    for number in range(-WARMING, result.rounds):
        for way in in_turn(steps, number):
            write, remove = steps[way]
            _record(result, number, test, way, partial(timed, write))
            remove()
            holds(0)
    result.figures["delivery_gain"] = result.ratio(test, "wall_ms", FLOW_MODEL, BUNDLE)


def _flow(address: IPv4Address) -> model.Data:
    action = {"order": 0, "output-action": {"output-node-connector": "1"}}
    return {
        "id": str(address),
        "table_id": _TABLE,
        "priority": 1,
        "match": {
            "ethernet-match": {"ethernet-type": {"type": 0x800}},
            "ipv4-destination": f"{address}/32",
        },
        "instructions": {"instruction": [{"order": 0, "apply-actions": {"action": [action]}}]},
    }


def _update(home: Path, result: Result, progress: Progress) -> None:
    variants = list(product(scene.WAYS, scene.ORDERS))
    random.Random(result.seed).shuffle(variants)
    with scene.staged(result, scene.STREAMS, RATE, CONNECTIONS, progress) as staged:
        odl = managed.start(staged.lab, progress, home, _FEATURES)
        odl.apply(model.read(staged.write_chain("serial")))
        staged.calm()
        for number, (way, order) in enumerate(islice(cycle(variants), UPDATES)):
            if number < CONNECTIONS:
                staged.traffic.connect()
            if number == UPDATES // 2:
                progress("killing OpenDaylight, and starting it again")
                _record(result, 0, "restart until ACTIVE", "kill -9", partial(_restart, odl))
            chain = model.read(staged.write_chain(way, order))
            _record(result, 0, "update under traffic", way, partial(odl.apply, chain))
        tally = staged.tally(10)
        odl.check()
    result.figures |= {"lost": len(tally.lost), "connections_broken": len(tally.broken)}
    result.notes.append(
        f"{UPDATES} updates and one restart in {tally.seconds:.0f} s, under "
        f"{tally.sent / tally.seconds:,.0f} packets a second and {CONNECTIONS} TCP connections."
    )


def _restart(odl: Managed) -> None:
    odl.restart()
    odl.until(scene.NAME, lambda status: status.get("state") == "ACTIVE")
