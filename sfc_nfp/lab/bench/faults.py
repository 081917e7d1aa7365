"""`bench faults`: updates, failures and restarts, under allowed and forbidden traffic."""

import os
import random
import signal
import time
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from pathlib import Path

from sfc_nfp.chain import Chain
from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result, Sample
from sfc_nfp.lab.bench.scene import (
    BANNED,
    NAME,
    ORDERS,
    STOPPED_ELSEWHERE,
    STREAMS,
    WAYS,
    Scene,
    Way,
    staged,
    until,
)
from sfc_nfp.lab.bench.signatures import Coverage
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.supervised import supervise
from sfc_nfp.switch import bridge, instances
from sfc_nfp.switch.apply import apply

ROUNDS = 3
"""Of each fault."""
UPDATES = 200
RATE = 10_000
CONNECTIONS = 16

_PATIENCE = 10
_CLOSED_PORT = 5099


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("faults", rounds, seed)
    with staged(result, STREAMS, RATE, CONNECTIONS, progress) as scene:
        trial = _Trial(scene, result, progress)
        trial.update()
        trial.fail(scene.write_chain(refresh=True))
    return result


def _tour(draw: random.Random) -> Iterator[tuple[str, tuple[str, ...]]]:
    """From serial, every change from one way to another, over and over. Half also reorder."""
    way, order = "serial", ORDERS[0]
    while True:
        left = list(permutations(WAYS, 2))
        while left:
            onward = [to for start, to in left if start == way]
            step = way, draw.choice(onward or [start for start, _ in left])
            left = [each for each in left if each != step]
            way = step[1]
            if draw.random() < 0.5:
                order = draw.choice([each for each in ORDERS if each != order])
            yield way, order


class _Trial:
    def __init__(self, scene: Scene, result: Result, progress: Progress) -> None:
        self._scene, self._result, self._progress = scene, result, progress
        self._lab, self._traffic = scene.lab, scene.traffic
        self._draw = random.Random(result.seed)
        counts = "update_lost", "connections_broken", "supervisor_restart_lost"
        result.figures |= dict.fromkeys(counts, 0)

    def update(self) -> None:
        variants = {each: self._variant(*each) for each in product(WAYS, ORDERS)}
        self._scene.calm()
        starts, names, before = [0.0], ["the start"], f"serial {', '.join(ORDERS[0])}"
        for number, (way, order) in zip(range(UPDATES), _tour(self._draw), strict=False):
            if number % 20 == 0:
                self._progress(f"update {number + 1} of {UPDATES}")
            if number < CONNECTIONS:
                self._traffic.connect()
            now = f"{way} {', '.join(order)}"
            starts.append(time.time())
            names.append(f"update {number + 1} ({before} → {now})")
            until(partial(self._apply, variants[way, order]), f"{names[-1]} did not drain")
            self._record("update", way, wall_ms=1000 * (time.time() - starts[-1]))
            self._confirm(WAYS[way], order, names[-1])
            before = now
        tally = self._scene.tally(_PATIENCE)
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
                until(self._scene.supervised, "the supervisor did not take the chain over")
                if test != "supervisor_restart":
                    # Connections stay with a function or a spare, out of the next fault's reach.
                    self._lab.switch.appctl("dpctl/flush-conntrack")
                self._scene.calm()
                time.sleep(self._draw.random())
                value = trial()
                if test == "supervisor_restart":
                    figures["supervisor_restart_lost"] += value
                    self._record(test, how, lost=value)
                else:
                    figures[f"{test}_s"] = max(value, figures.get(f"{test}_s", 0))
                    self._record(test, how, wall_ms=1000 * value)
        self._scene.calm()
        self._supervisor.check()
        self._result.notes.append("Each time is the worst of its rounds.")

    def _kill_supervisor(self) -> float:
        os.kill(self._supervisor.process.pid, signal.SIGKILL)
        self._supervisor.process.wait()
        self._supervisor = supervise(self._lab, [self._chain_file])
        until(self._scene.supervised, "the supervisor did not come back")
        tally = self._scene.tally(_PATIENCE)
        self._result.figures["connections_broken"] += len(tally.broken)
        return len(tally.lost)

    def _ban(self) -> float:
        """Until the last packet. The firewall must not have seen any, or it would take no time."""
        firewall, rule = self._lab.functions["fw"].namespace, ("-s", BANNED.client, "-j", "DROP")
        start = time.time()
        firewall.run("iptables", "-I", "FORWARD", *rule)
        until(lambda: BANNED not in self._traffic.flowing(time.time() - 1), "no ban held")
        last = self._scene.tally(0).silences[BANNED][0]
        if "-c 0 0" not in firewall.run("iptables", "-v", "-S", "FORWARD", "1"):
            raise LabError("measuring failed: the banned address was not offloaded")
        firewall.run("iptables", "-D", "FORWARD", *rule)
        return last - start

    def _fail_over(self, failure: Callable[[], None]) -> float:
        primary = self._lab.instances["ips"][0]
        sent = self._sent_to(primary.name)
        until(lambda: self._sent_to(primary.name) > sent + 100, "the instance has no traffic")
        failure()
        until(lambda: self._scene.state(primary.name) == "down", "no failover")
        self._scene.until_flowing()
        silence = max(end - start for start, end in self._scene.tally(0).silences.values())
        primary.revive()
        until(lambda: self._scene.state(primary.name) == "up", "the instance did not return")
        return silence

    def _sent_to(self, instance: str) -> int:
        switch = self._lab.switch
        return instances.loads(switch, bridge.read(switch).records[NAME])[instance].packets

    def _restart_switch(self) -> float:
        self._lab.vswitch.restart()
        self._scene.until_flowing()
        switch = self._lab.switch
        # The switch makes this socket as soon as it has added the bridge's ports.
        ports_up = (switch.rundir / f"{switch.bridge}.mgmt").stat().st_mtime
        return max(end for _, end in self._scene.tally(0).silences.values()) - ports_up

    def _variant(self, way: str, order: tuple[str, ...]) -> Chain:
        chain = self._lab.variant(moves=WAYS[way].moves, speculate=way == "joined")
        functions = {each.name: each for each in chain.policy.functions}
        policy = replace(chain.policy, functions=tuple(functions[name] for name in order))
        return replace(chain, policy=policy)

    def _apply(self, chain: Chain) -> bool:
        """Whether it is complete. If not, it is applied again, as the supervisor would."""
        switch = self._lab.switch
        draining = apply(switch, chain).draining
        # A new order may stop these ahead of the firewall, and the switch keeps an idle one 30 s.
        for port in STOPPED_ELSEWHERE if draining else ():
            switch.appctl("dpctl/flush-conntrack", f"ct_nw_proto=17,ct_tp_dst={port}")
        return not draining

    def _confirm(self, way: Way, order: tuple[str, ...], update: str) -> None:
        """The switch has that order, and packets are being counted the new way."""

        def counted() -> int:
            # The open connections may all be the firewall's, and only a new one the switch's.
            with self._lab.client.namespace.socket() as knock:
                knock.setblocking(False)
                knock.connect_ex((str(self._lab.target()), _CLOSED_PORT))
            functions = self._scene.functions()
            if tuple(functions) != order:
                raise LabError(f"{update} left the order {', '.join(functions)}")
            return int(functions[way.function]["packets"][way.counter])

        first = counted()
        until(lambda: counted() > first, f"{update} did not take effect")

    def _record(self, test: str, way: str, **values: float) -> None:
        self._result.record(test.replace("_", " "), way, Sample(values, Coverage()))
