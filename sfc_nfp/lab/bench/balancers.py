"""Part of `bench apps`: the HTTP balancer against HAProxy, on one switch, with wrk and nginx.

Both route every request by its path. HAProxy keeps connections alive on both sides, and the switch
opens one to a server whenever the route changes. With `keep_alive` it routes only the first.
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
_MIXED = "HTTP, 1 kB replies, two routes in turn"
OURS, KEPT_ALIVE, HAPROXY = "l7-balancer", "l7-balancer, keep_alive", "HAProxy"
_NAMES = {OURS: "routing", KEPT_ALIVE: "keeping", HAPROXY: "proxy"}
_ADDRESS, _FILES, _REST = "192.0.2.80", ("10.2.0.5", "10.2.0.6"), "10.2.0.7"
_MOST_ROUNDS, _SECONDS, _CONNECTIONS = 4, 2, 8
_IN_TURN = """\
-- A Lua state is a thread's, and a thread has one connection.
local turn = 0
function request()
    turn = 1 - turn
    return wrk.format(nil, turn == 0 and wrk.path or "/other" .. wrk.path)
end
"""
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
    """Adds its series, and the figures that start with `l7_`, to the result."""
    with lifetime() as stack:
        folder = stack.enter_context(scratch_folder())
        lab = stack.enter_context(timing_lab(_chain(folder), progress))
        web.serve(lab.server.namespace, folder / "web", [80, 81, 82])
        for size in SIZES.values():
            (folder / f"web/files/{size}").write_bytes(random.Random(result.seed).randbytes(size))
        (folder / "turns.lua").write_text(_IN_TURN)
        in_turns = f"--threads={_CONNECTIONS}", f"--script={folder}/turns.lua"
        ways = {way: lab.variant(only=[name]) for way, name in _NAMES.items()}
        rounds = min(result.rounds, _MOST_ROUNDS)
        for number in range(rounds):
            for way in in_turn(ways, number):
                progress(f"round {number + 1} of {rounds}: {way}")
                lab.apply(ways[way], host=HOST)
                for (test, size), seconds in zip(SIZES.items(), (_SECONDS, 1), strict=True):
                    result.record(test, way, _load(lab, size, seconds, "--threads=1"))
                if way != KEPT_ALIVE:
                    result.record(_MIXED, way, _load(lab, min(SIZES.values()), 1, *in_turns))
        lab.check()
    for part, test in zip(("", "_small"), SIZES, strict=True):
        for way, label in ((OURS, ""), (KEPT_ALIVE, "_keep_alive")):
            result.figures[f"l7{part}{label}_gain"] = result.ratio(test, "per_second", way, HAPROXY)
    result.figures["l7_small_mixed_gain"] = result.ratio(_MIXED, "per_second", OURS, HAPROXY)


def _chain(folder: Path) -> Chain:
    (folder / "haproxy.cfg").write_text(_HAPROXY)
    proxy = {"name": _NAMES[HAPROXY], "kind": "haproxy", "rules": "haproxy.cfg"}
    return chain_of(folder, _balancer(OURS, 81), _balancer(KEPT_ALIVE, 82), proxy)


def _balancer(way: str, port: int) -> dict[str, object]:
    """Two in one chain may not share a server's port."""
    *files, rest = ({"address": each, "port": port} for each in (*_FILES, _REST))
    routes = [{"path": "/files/", "servers": files}]
    params = {"address": _ADDRESS, "routes": routes, "servers": rest, "keep_alive": way != OURS}
    return {"name": _NAMES[way], "kind": "l7-balancer", "params": params}


def _load(lab: Lab, size: int, seconds: int, *options: str) -> Sample:
    options += f"--connections={_CONNECTIONS}", f"--duration={seconds}s"
    report = lab.client.namespace.run("wrk", *options, f"http://{_ADDRESS}/files/{size}")
    rate = re.search(r"Requests/sec: *([\d.]+)", report)
    if not rate or not float(rate[1]) or re.search("Non-2xx|Socket errors", report):
        lab.check()
        raise LabError("measuring failed: wrk says " + " ".join(report.split()[-40:]))
    return Sample(
        {"per_second": float(rate[1]), "mbit_s": float(rate[1]) * size / 125e3}, Coverage()
    )
