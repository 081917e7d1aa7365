"""`bench compile`: how long reading and planning take, each time in a new process."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from nfp_analyzer.errors import InputError
from sfc_nfp.lab.bench import rule_files, workloads
from sfc_nfp.lab.bench.commands import Command, measure
from sfc_nfp.lab.bench.samples import Result, computer

ROUNDS = 3


def run(rounds: int, seed: int, progress: Callable[[str], None]) -> Result:
    result = Result("compile", rounds, seed, computer())
    corpus = os.environ.get("SFC_NFP_CORPUS")
    result.notes.append(f"Rule files: {corpus or 'generated'}")
    with TemporaryDirectory(prefix="sfc-nfp-") as name:
        folder = Path(name)
        if corpus:
            files = rule_files.from_corpus(Path(corpus), folder)
        else:
            files = rule_files.generated(folder, seed)
        tests: dict[str, dict[str, Command]] = {
            "iptables_5k": _both(files.iptables, "iptables"),
            "snort_30k": _both(files.snort, "snort"),
            "classbench_1k": {},
            "classbench_10k": {},
            "replan": {"plan": ("plan", _five(folder, seed), "--format", "json")},
        }
        for kind, paths in files.classbench.items():
            for test, path in zip(("classbench_1k", "classbench_10k"), paths, strict=True):
                tests[test] |= {f"{way} {kind}": c for way, c in _both(path, "classbench").items()}
        for number in range(rounds):
            progress(f"round {number + 1} of {rounds}")
            _change_one(folder, number)
            for test, ways in tests.items():
                for way, command in ways.items():
                    result.record(test, way, measure(command)[0])
        progress("counting flows")
        _figures(result)
        result.figures["flows_per_rule"] = _flows_per_rule(files.firewalls, result.notes)
    return result


def _figures(result: Result) -> None:
    def worst(test: str, name: str) -> float:
        return max(each.median(name) for key, each in result.series.items() if key[0] == test)

    for test in ("iptables_5k", "classbench_10k", "snort_30k", "replan"):
        result.figures[f"{test}_s"] = worst(test, "wall_ms") / 1000
        result.figures[f"{test}_mb"] = worst(test, "peak_mb")
    result.figures["growth_10x"] = max(
        series.median("wall_ms") / result.series["classbench_1k", way].median("wall_ms")
        for (test, way), series in result.series.items()
        if test == "classbench_10k"
    )


def _both(path: Path, kind: str) -> dict[str, Command]:
    function = {"name": "f", "kind": kind, "rules": path.name, "authoritative": True}
    chain = path.with_name(f"{path.name}.yaml")
    chain.write_text(yaml.safe_dump({"name": "bench", "functions": [function]}))
    return {"compile": ("compile", path), "plan": ("plan", chain, "--format", "json")}


def _five(folder: Path, seed: int) -> Path:
    """The chain of `bench latency`, its NAT and firewall authoritative, and two more."""
    workloads.nat_firewall_ids(folder, seed)
    path = folder / "chain.yaml"
    chain = yaml.safe_load(path.read_text())
    nat, firewall, ids = chain["functions"]
    nat["authoritative"] = firewall["authoritative"] = True
    others = {"name": "probe", "kind": "probe"}, {"name": "balancer", "kind": "load-balancer"}
    chain["functions"] = [others[0], nat, firewall, ids, others[1]]
    path.write_text(yaml.safe_dump(chain))
    return path


def _change_one(folder: Path, number: int) -> None:
    path = folder / "fw.rules"
    ban = f"-A FORWARD -s 203.0.113.{number + 1} -j DROP\n"
    path.write_text(path.read_text().replace("-A FORWARD", f"{ban}-A FORWARD", 1))


def _flows_per_rule(paths: list[Path], notes: list[str]) -> float:
    counts, refused = {}, []
    for path in paths:
        try:
            summary = json.loads(measure(("compile", path, "--format", "json"))[1])
            counts[path.name] = summary["flows"], summary["rules"]
        except InputError:
            refused.append(path.name)
    flows, rules = (sum(each) for each in zip(*counts.values(), strict=True))
    worst = max(counts, key=lambda name: counts[name][0] / max(counts[name][1], 1))
    notes.append(f"{flows:,} flows for {rules:,} rules in {len(counts)} files")
    notes.append("Most flows a rule: {}, {:,} for {:,}".format(worst, *counts[worst]))
    if refused:
        notes.append(f"Refused, and not counted: {', '.join(refused)}")
    return float(flows / rules)
