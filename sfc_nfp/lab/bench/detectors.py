"""The detectors' part of `bench apps`: against plain forwarding, alone, and against the IDS."""

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench import bulk, signatures, workloads
from sfc_nfp.lab.bench.join import interleave
from sfc_nfp.lab.bench.replay import Replay
from sfc_nfp.lab.bench.rig import HOST, Progress, Rig, rig
from sfc_nfp.lab.bench.samples import Result, Sample, in_turn
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.bench.ways import BARE
from sfc_nfp.lab.lifetime import scratch_folder
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.plugin.build import run_bench
from sfc_nfp.switch.status import status

PATTERNS = 1000
_STREAMS = 4
_TEST = f"{_STREAMS} TCP streams"
_TURNS_A_ROUND = 3
_REPLAYED, _FRAME, _FLOWS, _MOST_REPLAYS = "replayed UDP, 1,500 bytes", 1518, 1000, 3
_FIVE, _DPI, _IDS = "five detectors", "dpi", "IDS in line"
_DETECTORS: dict[str, dict[str, object]] = {
    "dos": {"mbps": 100_000, "per": "source"},
    "anomaly": {"floor_mbps": 100_000},
    "vscan": {},
    "hscan": {},
    "session": {},
}
_PAYLOAD, _PAYLOADS, _PLANT_EVERY = 1460, 4000, 100
"""dpi_bench.c cuts its file into payloads of that size."""


def measure(result: Result, progress: Progress) -> None:
    with rig(_functions, progress) as bench:
        variants = {
            way: bench.lab.variant(only=names, moves=())
            for way, names in {BARE: (), _FIVE: _DETECTORS, _DPI: ["dpi"], _IDS: ["ids"]}.items()
        }

        def tests(chain: Chain) -> Mapping[str, Callable[[], Sample]]:
            return {_TEST: partial(_transfer, bench, chain, result.seed)}

        # The copy shares the series.
        turns = replace(result, rounds=result.rounds * _TURNS_A_ROUND)
        interleave(turns, bench, variants, tests, progress)
        _replay(result, bench, variants, progress)
        result.machine["ids"] = bench.lab.ids_name
    ratio = partial(result.ratio, _TEST, "mbit_s")
    result.figures["detector_share"] = ratio(_FIVE, BARE)
    result.figures["dpi_gain"] = ratio(_DPI, _IDS)
    result.figures["dpi_gain_bound"] = ratio(BARE, _IDS)
    for figure, ways in (
        ("detector_replay_share", (_FIVE, BARE)),
        ("dpi_replay_gain", (_DPI, _IDS)),
    ):
        result.figures[figure] = result.ratio(_REPLAYED, "per_second", *ways)
    for figure, way in (("dpi_coverage", _DPI), ("ids_coverage", _IDS)):
        result.figures[figure] = min(result.series[_TEST, way].shares())
    progress("timing dpi alone")
    result.figures["dpi_gbps"] = dpi_gbps(result.seed, regexes=0)
    result.figures["dpi_regex_gbps"] = dpi_gbps(result.seed, regexes=PATTERNS // 10)


def _replay(result: Result, bench: Rig, variants: Mapping[str, Chain], progress: Progress) -> None:
    """Loss-free rates with ends that cost almost nothing. The lab has no client afterwards."""
    lab, rounds = bench.lab, min(result.rounds, _MOST_REPLAYS)
    replay = Replay(lab, lab.vswitch.folder)
    lab.apply(variants[BARE], host=HOST)
    replay.load([_FRAME], _FLOWS, None)
    for number in range(rounds):
        for way in in_turn(variants, number):
            progress(f"{_REPLAYED}, round {number + 1} of {rounds}: {way}")
            lab.apply(variants[way], host=HOST)
            result.record(_REPLAYED, way, replay.loss_free(watched=way == _IDS))
    for way in variants:
        if result.series[_REPLAYED, way].median("lost"):
            result.notes.append(f"{_REPLAYED}, {way}: every rate that was tried lost packets.")


def _functions(folder: Path) -> Chain:
    """The rig gives the IDS a rule for each of the signatures that dpi has as literals."""
    (folder / "ids.rules").write_text('alert icmp any any -> any any (content:"none"; sid:1;)\n')
    literals = [signatures.token(sid) for sid in (*signatures.TCP_SIDS, *signatures.UDP_SIDS)]
    inside = {**_DETECTORS, "dpi": {"literals": literals}}
    return workloads.chain_of(
        folder,
        *({"name": kind, "kind": kind, "params": params} for kind, params in inside.items()),
        {"name": "ids", "kind": "snort", "rules": "ids.rules"},
    )


def _transfer(bench: Rig, chain: Chain, seed: int) -> Sample:
    """dpi counts packets, so it gets each signature once, where the IDS has two tries."""
    names = [each.name for each in chain.policy.functions]
    sample = bulk.measure(bench, _STREAMS, seed, doubled=names != ["dpi"])
    functions: Any = status(bench.lab.switch)[0]["functions"]
    inside = (each["counters"] for each in functions if each["name"] != "ids")
    detected = [counters["detected"] if counters["packets"] else None for counters in inside]
    if names == ["dpi"]:
        return replace(sample, coverage=Coverage(len(signatures.TCP_SIDS), detected[0] or 0))
    if any(each != 0 for each in detected):
        raise bench.failure("a detector saw nothing, or fired on ordinary traffic")
    return sample


def dpi_gbps(seed: int, regexes: int) -> float:
    """On text made of the words that the patterns are made of, so that near misses are common."""
    draw = random.Random(seed)
    words = ["".join(draw.choices(ascii_lowercase, k=draw.randint(3, 9))) for _ in range(5000)]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    pairs = [(draw.choice(words), draw.choice(words)) for _ in range(PATTERNS)]
    literals = [f"{first}={second}" for first, second in pairs[regexes:]]
    params = {
        "literals": literals,
        "regexes": [rf"{first}\s*=[0-9a-f]{{4,16}}&{second}" for first, second in pairs[:regexes]],
    }
    count = _PAYLOAD * _PAYLOADS // 4
    text = bytearray(" ".join(draw.choices(words, cum_weights=zipf, k=count)).encode())
    for start in range(0, _PAYLOAD * _PAYLOADS, _PAYLOAD * _PLANT_EVERY):
        planted = draw.choice(literals).encode()
        text[start : start + len(planted)] = planted
    with scratch_folder() as folder:
        chain = workloads.chain_of(folder, {"name": "dpi", "kind": "dpi", "params": params})
        native = chain.policy.functions[0].native
        assert native
        (folder / "setup").write_bytes(native.uses[0].code.setup)
        (folder / "payloads").write_bytes(text[: _PAYLOAD * _PAYLOADS])
        gbps, detected, sent = run_bench("dpi", f"{folder}/setup", f"{folder}/payloads").split()
    if int(detected) != int(sent) // _PLANT_EVERY:
        raise LabError(f"dpi detected {detected} of {sent} packets, not one in {_PLANT_EVERY}")
    return float(gbps)
