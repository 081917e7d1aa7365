"""Functions inside the switch: the flows that they save, and loading under traffic."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import yaml

from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench import balancers, detectors
from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result, Sample, machine
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.bench.timing import timing_lab
from sfc_nfp.lab.bench.witness import Stream, witness
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import scratch_folder
from sfc_nfp.lab.wiring import CLIENT, SERVER
from sfc_nfp.openflow import passes
from sfc_nfp.plugin import control
from sfc_nfp.switch.apply import apply, apply_all, delete
from sfc_nfp.switch.drain import FIRST_HOLD

ROUNDS = 5
HOSTS = 10
RATE = 10_000
_LOADS_A_ROUND = 10
_PATIENCE = 0.5
_DETECTORS = {
    "dos": {"mbps": 1000},
    "anomaly": {},
    "vscan": {"ports": 1000},
    "hscan": {"hosts": 1000},
}

_Function = dict[str, object]


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("apps", rounds, seed)
    measure(result, progress)
    detectors.measure(result, progress)
    balancers.measure(result, progress)
    return result


def measure(result: Result, progress: Progress) -> None:
    with scratch_folder() as folder, timing_lab(_chain(folder, "bare", []), progress) as lab:
        result.machine = machine(lab)
        progress(f"counting the flows of {HOSTS} hosts' chains")
        _clustering(result, lab, folder)
        progress("loading and unloading modules under traffic")
        _loading(result, lab, folder)


def _chain(folder: Path, name: str, functions: Sequence[_Function], **keys: object) -> Chain:
    path, ports = folder / f"{name}.yaml", {"ingress": CLIENT, "egress": SERVER}
    path.write_text(yaml.dump({"name": name, "ports": ports, "functions": functions, **keys}))
    return chainfile.load(path)


def _inside(kinds: Iterable[str], **shared: object) -> list[_Function]:
    return [
        {"name": kind, "kind": kind, "params": {**_DETECTORS[kind], **shared}} for kind in kinds
    ]


def _clustering(result: Result, lab: Lab, folder: Path) -> None:
    """DPX's Figure 16 at its largest: ten hosts, each behind the same four functions.

    As there, what is saved is the detour. `flows_inside` shows what is left to clusters.
    """

    def outside(host: int) -> list[_Function]:
        ports = (
            {side: f"{kind}{host}{side[0]}" for side in ("ingress", "egress")}
            for kind in _DETECTORS
        )
        return [{"name": kind, "ports": pair} for kind, pair in zip(_DETECTORS, ports, strict=True)]

    # Only their flows count, so a patch cable stands for each function outside the switch.
    names = [f"{kind}{host}" for kind in _DETECTORS for host in range(HOSTS)]
    ends = [(name + near, name + far) for name in names for near, far in ("ie", "ei")]
    commands = []
    for name, peer in ends:
        commands += ["--", "add-port", lab.switch.bridge, name]
        commands += ["--", "set", "Interface", name, "type=patch", f"options:peer={peer}"]
    lab.switch.vsctl(*commands)
    inside = {"inside": _inside(_DETECTORS), "clustered": _inside(_DETECTORS, cluster="all")}
    for way in ("outside", *inside):
        chains = [
            _chain(
                folder,
                f"host{host}",
                inside.get(way) or outside(host),
                classifier=f"ip,nw_dst=10.0.0.{host + 1}",
                moves=[],
            )
            for host in range(HOSTS)
        ]
        apply_all(lab.switch, chains)
        result.figures[f"flows_{way}"] = lab.switch.total("flow")
        for chain in chains:
            delete(lab.switch, chain.policy.name)
    lab.switch.vsctl(*(word for name, _ in ends for word in ("--", "del-port", name)))
    kept = result.figures["flows_clustered"] / result.figures["flows_outside"]
    result.figures["clustering_saving"] = 1 - kept


def _loading(result: Result, lab: Lab, folder: Path) -> None:
    """The traffic goes through a pass throughout, so it would show any pause of the plug-in."""
    resident = _inside(["anomaly"])
    lab.apply(_chain(folder, "bare", resident))
    streams = [Stream(7000, allowed=True), Stream(7001, allowed=True, forward=False)]
    visitors = [kind for kind in _DETECTORS if kind != "anomaly"]
    with witness(lab, streams, RATE, connections=0) as seen:
        seen.tally(_PATIENCE)
        for number in range(result.rounds):
            visitor = _inside([visitors[number % len(visitors)]])
            took = median(_load_times(lab, _chain(folder, "spare", visitor)))
            lost = len(seen.tally(_PATIENCE).lost)
            result.record("loading", "module", Sample({"wall_ms": took, "lost": lost}, Coverage()))
            for way, functions in (("add", resident + visitor), ("remove", resident)):
                chain, start = _chain(folder, "bare", functions), time.perf_counter()
                apply(lab.switch, chain)
                took = (time.perf_counter() - start) * 1e3
                values = {"wall_ms": took, "lost": len(seen.tally(_PATIENCE).lost)}
                result.record("loading", f"apply: {way}", Sample(values, Coverage()))
    runs = [series for (test, _), series in result.series.items() if test == "loading"]
    result.figures["app_load_ms"] = result.series["loading", "module"].median("wall_ms")
    result.figures["app_apply_ms"] = result.series["loading", "apply: add"].median("wall_ms")
    result.figures["app_load_lost"] = int(sum(sum(each.rounds()["lost"]) for each in runs))


def _load_times(lab: Lab, chain: Chain) -> list[float]:
    """From the first request until the module takes packets. It is unloaded each time."""
    [app] = passes.wanted(chain.policy).values()
    app, times = replace(app, base=FIRST_HOLD - app.gate_count), []
    with control.connect(lab.switch) as plugin:
        for _ in range(_LOADS_A_ROUND):
            start = time.perf_counter()
            plugin.create(app)
            times.append((time.perf_counter() - start) * 1e3)
            plugin.destroy(app.base)
    return times
