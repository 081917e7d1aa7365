"""`bench faults`: updates, failures and restarts, under allowed and forbidden traffic."""

import os
import random
import signal
import time
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result, Sample, machine
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.bench.witness import DSCP, Stream, Tally, Witness, witness
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import lifetime, scratch_folder
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.supervised import supervise
from sfc_nfp.lab.wiring import CLIENT, END_DEVICE, SERVER
from sfc_nfp.supervisor import presence
from sfc_nfp.switch import bridge, instances
from sfc_nfp.switch.apply import apply
from sfc_nfp.switch.status import status

ROUNDS = 3
"""Of each fault."""
UPDATES = 200
RATE = 10_000
CONNECTIONS = 16

_DEADLINE = 60
_PATIENCE = 10
_CLOSED_PORT = 5099
_BANNED = Stream(5004, allowed=True, client="10.1.0.66")
_STOPPED_ELSEWHERE = 5070, 5071  # by marker, and by ips
_STREAMS = (
    *(Stream(port, allowed=True) for port in (5001, 5002, 5003)),
    *(Stream(port, allowed=True, forward=False) for port in (5001, 5002)),
    _BANNED,
    Stream(69, allowed=False),  # by fw
    Stream(5005, allowed=False, forward=False),  # by fw's state
    *(Stream(port, allowed=False) for port in _STOPPED_ELSEWHERE),
)
_ALLOWED = {each for each in _STREAMS if each.allowed}
_FILES = {
    "fw.rules": """*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
-A FORWARD -s 10.1.0.0/24 -p tcp --dport 5000:5099 -j ACCEPT
-A FORWARD -s 10.1.0.0/24 -p udp --dport 5000:5099 -j ACCEPT
COMMIT
""",
    "marker.rules": f"""*mangle
-A FORWARD -p udp -j DSCP --set-dscp {DSCP}
COMMIT
*filter
-A FORWARD -p udp --dport 5070 -j DROP
COMMIT
""",
    "ids.rules": 'alert tcp any any -> any 80 (msg:"web"; content:"passwd"; sid:1;)\n',
    "ips.rules": 'drop udp any any -> any 5071 (msg:"forbidden"; sid:2;)\n',
}


class _Way(NamedTuple):
    moves: tuple[Move, ...]
    function: str
    counter: str
    """One of the function's that counts only while the chain runs this way."""


_WAYS = {
    "serial": _Way((), "ids", "visited"),
    "mirrored": _Way((Move.MIRROR,), "ids", "mirrored"),
    "joined": _Way((Move.JOIN,), "fw", "joined"),
    "offloaded": _Way((Move.OFFLOAD, Move.MIRROR), "fw", "offloaded"),
}
_ORDERS: tuple[tuple[str, ...], ...] = (
    ("fw", "marker", "ids", "ips"),
    ("ips", "ids", "fw", "marker"),
    ("marker", "fw", "ips", "ids"),
)


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("faults", rounds, seed)
    with lifetime() as stack:
        folder = stack.enter_context(scratch_folder())
        for name, text in _FILES.items():
            (folder / name).write_text(text)
        chain = chainfile.load(_write_chain(folder))
        lab = Lab(chain, client=["10.1.0.10"], progress=progress)
        stack.enter_context(lab)
        result.machine = machine(lab)
        lab.client.namespace.ip([f"address add {_BANNED.client} dev {END_DEVICE}"])
        lab.apply(lab.serial())
        traffic = stack.enter_context(witness(lab, _STREAMS, RATE, CONNECTIONS))
        trial = _Trial(lab, traffic, result, progress)
        trial.update()
        live = ["nsenter", f"--net={lab.functions['fw'].namespace.path}", "iptables-save", "-c"]
        trial.fail(_write_chain(folder, refresh={"command": live, "every": 1, "max_age": 10}))
    return result


def _write_chain(folder: Path, **firewall: object) -> Path:
    def ports(name: str, suffix: str = "") -> dict[str, object]:
        return {"ports": {"ingress": f"{name}-in{suffix}", "egress": f"{name}-out{suffix}"}}

    def function(name: str, kind: str, **keys: object) -> dict[str, object]:
        return {"name": name, "kind": kind, "mode": "bridged", "rules": f"{name}.rules", **keys}

    footprint = {"reads": ["tp_dst"], "writes": ["nw_tos"], "drops": True, "stateful": False}
    document = {
        "name": "faults",
        "ports": {"ingress": CLIENT, "egress": SERVER},
        "functions": [
            function("fw", "iptables", authoritative=True, **firewall, **ports("fw")),
            function("marker", "iptables", **footprint, **ports("marker")),
            function("ids", "snort", **ports("ids")),
            function(
                "ips", "snort", instances=[ports("ips"), {**ports("ips", "2"), "standby": True}]
            ),
        ],
    }
    path = folder / "chain.yaml"
    path.write_text(yaml.safe_dump(document))
    return path


def _tour(draw: random.Random) -> Iterator[tuple[str, tuple[str, ...]]]:
    """From serial, every change from one way to another, over and over. Half also reorder."""
    way, order = "serial", _ORDERS[0]
    while True:
        left = list(permutations(_WAYS, 2))
        while left:
            onward = [to for start, to in left if start == way]
            step = way, draw.choice(onward or [start for start, _ in left])
            left = [each for each in left if each != step]
            way = step[1]
            if draw.random() < 0.5:
                order = draw.choice([each for each in _ORDERS if each != order])
            yield way, order


class _Trial:
    def __init__(self, lab: Lab, traffic: Witness, result: Result, progress: Progress) -> None:
        self._lab, self._traffic, self._result, self._progress = lab, traffic, result, progress
        self._draw = random.Random(result.seed)
        counts = "bypassed", "update_lost", "connections_broken", "supervisor_restart_lost"
        result.figures |= dict.fromkeys(counts, 0)

    def update(self) -> None:
        variants = {each: self._variant(*each) for each in product(_WAYS, _ORDERS)}
        self._calm()
        starts, names, before = [0.0], ["the start"], f"serial {', '.join(_ORDERS[0])}"
        for number, (way, order) in zip(range(UPDATES), _tour(self._draw), strict=False):
            if number % 20 == 0:
                self._progress(f"update {number + 1} of {UPDATES}")
            if number < CONNECTIONS:
                self._traffic.connect()
            now = f"{way} {', '.join(order)}"
            starts.append(time.time())
            names.append(f"update {number + 1} ({before} → {now})")
            self._until(partial(self._apply, variants[way, order]), f"{names[-1]} did not drain")
            self._record("update", way, wall_ms=1000 * (time.time() - starts[-1]))
            self._confirm(_WAYS[way], order, names[-1])
            before = now
        tally = self._tally(_PATIENCE)
        figures, notes = self._result.figures, self._result.notes
        figures["update_lost"], figures["connections_broken"] = len(tally.lost), len(tally.broken)
        notes.append(
            f"{UPDATES} updates in {tally.seconds:.0f} s, under {tally.sent / tally.seconds:,.0f} "
            f"packets a second and {min(UPDATES, CONNECTIONS)} TCP connections."
        )
        harm = {"lost": tally.lost, "bypassed": tally.bypassed, "broken": tally.broken}
        for what, times in harm.items():
            blamed = Counter(names[bisect(starts, each) - 1] for each in times)
            notes += [f"{count:,} {what} in {name}" for name, count in blamed.most_common(5)]

    def fail(self, chain: Path) -> None:
        self._chain_file = chain
        self._supervisor = supervise(self._lab, [chain])
        primary = self._lab.instances["ips"][0]
        failures: dict[str, Callable[[], None]] = {
            "dies": primary.kill,
            "hangs": primary.hang,
            "loses its link": partial(primary.unplug, self._lab.vswitch),
        }
        trials: dict[tuple[str, str], Callable[[], float]] = {
            ("supervisor_restart", "kill -9"): self._kill_supervisor,
            ("refresh", "a ban"): self._ban,
            **{("failover", how): partial(self._fail_over, f) for how, f in failures.items()},
            ("switch_recovery", "kill -9"): self._restart_switch,
        }
        figures = self._result.figures
        for (test, how), trial in trials.items():
            for number in range(self._result.rounds):
                self._progress(f"{test.replace('_', ' ')}, {how}: round {number + 1}")
                self._until(self._supervised, "the supervisor did not take the chain over")
                if test != "supervisor_restart":
                    # Connections stay with a function or a spare, out of the next fault's reach.
                    self._lab.switch.appctl("dpctl/flush-conntrack")
                self._calm()
                time.sleep(self._draw.random())
                value = trial()
                if test == "supervisor_restart":
                    figures["supervisor_restart_lost"] += value
                    self._record(test, how, lost=value)
                else:
                    figures[f"{test}_s"] = max(value, figures.get(f"{test}_s", 0))
                    self._record(test, how, wall_ms=1000 * value)
        self._calm()
        self._supervisor.check()
        self._result.notes.append("Each time is the worst of its rounds.")

    def _kill_supervisor(self) -> float:
        os.kill(self._supervisor.process.pid, signal.SIGKILL)
        self._supervisor.process.wait()
        self._supervisor = supervise(self._lab, [self._chain_file])
        self._until(self._supervised, "the supervisor did not come back")
        tally = self._tally(_PATIENCE)
        self._result.figures["connections_broken"] += len(tally.broken)
        return len(tally.lost)

    def _ban(self) -> float:
        """Until the last packet. The firewall must not have seen any, or it would take no time."""
        firewall, rule = self._lab.functions["fw"].namespace, ("-s", _BANNED.client, "-j", "DROP")
        start = time.time()
        firewall.run("iptables", "-I", "FORWARD", *rule)
        self._until(lambda: _BANNED not in self._traffic.flowing(time.time() - 1), "no ban held")
        last = self._tally(0).silences[_BANNED][0]
        if "-c 0 0" not in firewall.run("iptables", "-v", "-S", "FORWARD", "1"):
            raise LabError("measuring failed: the banned address was not offloaded")
        firewall.run("iptables", "-D", "FORWARD", *rule)
        return last - start

    def _fail_over(self, failure: Callable[[], None]) -> float:
        primary = self._lab.instances["ips"][0]
        sent = self._sent_to(primary.name)
        self._until(lambda: self._sent_to(primary.name) > sent + 100, "the instance has no traffic")
        failure()
        self._until(lambda: self._state(primary.name) == "down", "no failover")
        self._until_flowing()
        silence = max(end - start for start, end in self._tally(0).silences.values())
        primary.revive()
        self._until(lambda: self._state(primary.name) == "up", "the instance did not return")
        return silence

    def _sent_to(self, instance: str) -> int:
        switch = self._lab.switch
        return instances.loads(switch, bridge.read(switch).records["faults"])[instance].packets

    def _restart_switch(self) -> float:
        self._lab.vswitch.restart()
        self._until_flowing()
        switch = self._lab.switch
        # The switch makes this socket as soon as it has added the bridge's ports.
        ports_up = (switch.rundir / f"{switch.bridge}.mgmt").stat().st_mtime
        return max(end for _, end in self._tally(0).silences.values()) - ports_up

    def _variant(self, way: str, order: tuple[str, ...]) -> Chain:
        chain = self._lab.variant(moves=_WAYS[way].moves, speculate=way == "joined")
        functions = {each.name: each for each in chain.policy.functions}
        policy = replace(chain.policy, functions=tuple(functions[name] for name in order))
        return replace(chain, policy=policy)

    def _apply(self, chain: Chain) -> bool:
        """Whether it is complete. If not, it is applied again, as the supervisor would."""
        switch = self._lab.switch
        draining = apply(switch, chain).draining
        # A new order may stop these ahead of the firewall, and the switch keeps an idle one 30 s.
        for port in _STOPPED_ELSEWHERE if draining else ():
            switch.appctl("dpctl/flush-conntrack", f"ct_nw_proto=17,ct_tp_dst={port}")
        return not draining

    def _confirm(self, way: _Way, order: tuple[str, ...], update: str) -> None:
        """The switch has that order, and packets are being counted the new way."""

        def counted() -> int:
            # The open connections may all be the firewall's, and only a new one the switch's.
            with self._lab.client.namespace.socket() as knock:
                knock.setblocking(False)
                knock.connect_ex((str(self._lab.target()), _CLOSED_PORT))
            functions = self._functions()
            if tuple(functions) != order:
                raise LabError(f"{update} left the order {', '.join(functions)}")
            return int(functions[way.function]["packets"][way.counter])

        first = counted()
        self._until(lambda: counted() > first, f"{update} did not take effect")

    def _functions(self) -> Mapping[str, Any]:
        [chain] = status(self._lab.switch)
        return {each["name"]: each for each in chain["functions"]}

    def _state(self, instance: str) -> str:
        states = {each["name"]: each["state"] for each in self._functions()["ips"]["instances"]}
        return str(states[instance])

    def _supervised(self) -> bool:
        report = (presence.read(self._lab.switch) or {"chains": {}})["chains"].get("faults")
        probed = report and {*report["checks"].values()} == {"probe"}
        return bool(probed and self._functions()["fw"]["lease_s"])

    def _calm(self) -> None:
        """Begin a new tally, with all that is allowed flowing."""
        self._until_flowing()
        self._tally(0)

    def _until_flowing(self) -> None:
        since = time.time()
        self._until(lambda: {*self._traffic.flowing(since)} == _ALLOWED, "traffic does not flow")

    def _tally(self, patience: float) -> Tally:
        tally = self._traffic.tally(patience)
        self._result.figures["bypassed"] += len(tally.bypassed)
        return tally

    def _until(self, done: Callable[[], object], failure: str) -> None:
        deadline = time.monotonic() + _DEADLINE
        while not done():
            if time.monotonic() > deadline:
                raise LabError(f"measuring failed: {failure}")
            time.sleep(0.05)

    def _record(self, test: str, way: str, **values: float) -> None:
        self._result.record(test.replace("_", " "), way, Sample(values, Coverage()))
