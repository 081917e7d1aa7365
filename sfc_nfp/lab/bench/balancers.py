"""Part of `bench apps`: the HTTP balancer against HAProxy, on one switch, with wrk and nginx.

Both route every request by its path. HAProxy does so on connections that it keeps alive on both
sides, and the switch on a new connection for each.
"""

import random
import re
from pathlib import Path

from sfc_nfp.chain import Chain
from sfc_nfp.lab import web
from sfc_nfp.lab.bench.rig import HOST, Progress
from sfc_nfp.lab.bench.samples import Result, Sample, in_turn
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.bench.timing import timing_lab
from sfc_nfp.lab.bench.workloads import chain_of
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import lifetime, scratch_folder
from sfc_nfp.lab.namespace import LabError

SIZES = {"HTTP, 1 MB replies": 1_000_000, "HTTP, 1 kB replies": 1000}
OURS, HAPROXY = "l7-balancer", "HAProxy"
_ADDRESS, _FILES, _REST = "192.0.2.80", ("10.2.0.5", "10.2.0.6"), "10.2.0.7"
_MOST_ROUNDS, _SECONDS, _CONNECTIONS = 5, 2, 8
_HAPROXY = f"""\
global
    nbthread 1
    maxconn 200
    tune.pipesize 1048576
defaults
    mode http
    option splice-response
    http-reuse always
    timeout connect 10s
    timeout client 10s
    timeout server 10s
frontend web
    bind {_ADDRESS}:80
    use_backend files if {{ path_beg /files/ }}
    default_backend rest
backend files
    balance roundrobin
    server a {_FILES[0]}:80
    server b {_FILES[1]}:80
backend rest
    server c {_REST}:80
"""


def measure(result: Result, progress: Progress) -> None:
    """Adds its series, `l7_gain` and `l7_small_gain` to the result."""
    with lifetime() as stack:
        folder = stack.enter_context(scratch_folder())
        lab = stack.enter_context(timing_lab(_chain(folder), progress))
        web.serve(lab.server.namespace, folder / "web", [80])
        for size in SIZES.values():
            (folder / f"web/files/{size}").write_bytes(random.Random(result.seed).randbytes(size))
        ways = {OURS: lab.variant(only=["switch"]), HAPROXY: lab.variant(only=["proxy"])}
        rounds = min(result.rounds, _MOST_ROUNDS)
        for number in range(rounds):
            for way in in_turn(ways, number):
                progress(f"round {number + 1} of {rounds}: {way}")
                lab.apply(ways[way], host=HOST)
                for (test, size), seconds in zip(SIZES.items(), (_SECONDS, 1), strict=True):
                    result.record(test, way, _load(lab, size, seconds))
        lab.check()
    for name, test in zip(("l7_gain", "l7_small_gain"), SIZES, strict=True):
        result.figures[name] = result.ratio(test, "per_second", OURS, HAPROXY)


def _chain(folder: Path) -> Chain:
    (folder / "haproxy.cfg").write_text(_HAPROXY)
    routes = [{"path": "/files/", "servers": list(_FILES)}]
    params = {"address": _ADDRESS, "routes": routes, "servers": _REST}
    functions = [
        {"name": "switch", "kind": "l7-balancer", "params": params},
        {"name": "proxy", "kind": "haproxy", "rules": "haproxy.cfg"},
    ]
    return chain_of(folder, *functions)


def _load(lab: Lab, size: int, seconds: int) -> Sample:
    options = "--threads=1", f"--connections={_CONNECTIONS}", f"--duration={seconds}s"
    report = lab.client.namespace.run("wrk", *options, f"http://{_ADDRESS}/files/{size}")
    rate = re.search(r"Requests/sec: *([\d.]+)", report)
    if not rate or not float(rate[1]) or re.search("Non-2xx|Socket errors", report):
        lab.check()
        raise LabError("measuring failed: wrk says " + " ".join(report.split()[-40:]))
    return Sample(
        {"per_second": float(rate[1]), "mbit_s": float(rate[1]) * size / 125e3}, Coverage()
    )
