"""Taps both sides of a chain's functions, in rounds, and answers with what it has found.

A round has one sample. The invariant: an outcome is counted only after an audit which shows that
the tap has lost nothing since the round began. A loss ends the round, and the next samples less.
"""

import json
import os
import pickle
import re
import socket
import sys
import threading
import time
from collections import Counter as Totals
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from random import Random
from typing import Any

from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction
from nfp_analyzer.planner import plan as make_plan
from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.tap import Point, Side
from sfc_nfp.shadow import clock, tally
from sfc_nfp.shadow.comparison import HOLD_SECONDS, Comparison
from sfc_nfp.shadow.forecast import Forecaster
from sfc_nfp.shadow.process import Task
from sfc_nfp.shadow.sample import Sample
from sfc_nfp.switch import bridge
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.tap import Audit, Copy, Tap, tapping

RATE = 4000
"""Copies a second, over all the functions."""
_AUDIT_SECONDS = 0.1
_UNPROVEN_SECONDS = 2
"""Copies that are missing for so long are lost, and not on their way."""
_REVIEW_SECONDS = 2 * HOLD_SECONDS
_WIDENING = 3
"""At most so many bits at once, since a sample may be quiet by chance."""
_ROUND_SECONDS = 600
_COUNTED = re.compile(r"cookie=(0x\w+),.*? n_packets=(\d+),")


class Watcher:
    def __init__(self, switch: Switch, task: Task, wanted: Callable[[], bool]) -> None:
        self._switch, self._task, self._wanted = switch, task, wanted
        plan = make_plan(task.policy, task.host, explain=False)
        self._tally = tally.Tally(plan)
        self._hops = {
            pipeline.hop_id(task.chain, task.slots[name], direction): (name, direction)
            for name, direction in product(self._tally.functions, Direction)
        }
        ports = bridge.read(switch).ports
        self._forecasters = {}
        for name, function in self._tally.functions.items():
            declared = (each.mtu for each in function.sides.ingress + function.sides.egress)
            mtu = min([*(ports[each].mtu for each in task.ports[name]), *filter(None, declared)])
            self._forecasters[name] = Forecaster(plan, name, mtu, task.timeouts[name])
        self._clock = clock.Clock({hop: name for hop, (name, _) in self._hops.items()})
        self._no_clock: str | None = None
        self._state, self._sample = "starting", Sample()
        self._since, self._before = tally.now(), self._visited()
        self._lock = threading.Lock()

    def document(self) -> dict[str, Any]:
        visited, holds = self._visited() - self._before, self._clock.holds()
        with self._lock:
            return {
                "state": self._state,
                "pid": os.getpid(),
                "since": self._since,
                "sampling": 2**-self._sample.bits,
                **self._tally.document(visited, holds),
                "no_clock": self._no_clock,
            }

    def watch(self) -> None:
        random = Random()
        with tapping(self._switch, self._task.chain, RATE, self._start_clock()) as tap:
            while self._wanted():
                step = self._round(tap)
                self._state = "resampling"
                self._sample = self._sample.next(step, random)
                tap.aim(())

    def _start_clock(self) -> str | None:
        try:
            collector = clock.listen(self._switch)
        except OSError as error:
            self._no_clock = f"cannot listen on the switch's loopback: {error.strerror}"
            return None
        threading.Thread(target=self._clock.serve, args=(collector,), daemon=True).start()
        return "{}:{}".format(*collector.getsockname())

    def _visited(self) -> Totals[str]:
        names = {self._task.slots[name]: name for name in self._tally.functions}
        ours = pipeline.cookie(self._task.chain, 0, pipeline.Counter.VISITED)
        any_slot = ~(pipeline.cookie(0, pipeline.START) ^ pipeline.cookie(0, 0)) % 2**64
        visited: Totals[str] = Totals()
        flows = self._switch.ofctl("dump-flows", f"cookie={ours:#x}/{any_slot:#x}")
        for cookie, packets in _COUNTED.findall(flows):
            if name := names.get(pipeline.read_cookie(int(cookie, 16))[1]):
                visited[name] += int(packets)
        return visited

    def _round(self, tap: Tap) -> int:
        """Returns by how many bits the next sample is to be smaller."""
        sample, (_, start) = self._sample, tap.audit()
        tap.aim(
            Point(hop, side, match)
            for (hop, (_, direction)), side in product(self._hops.items(), Side)
            for match in sample.matches(direction)
        )
        begun = proven = reviewed = asked = time.monotonic()
        comparisons = {n: Comparison(each, sample, begun) for n, each in self._forecasters.items()}
        self._state, copies, compared = "watching", 0, self._tally.compared
        worked = time.process_time()
        while True:
            if time.monotonic() > asked + _AUDIT_SECONDS:
                asked = time.monotonic()
                tap.ask()
            event = tap.next(_AUDIT_SECONDS)
            if isinstance(event, Copy):
                copies += 1
                name, direction = self._hops[event.hop]
                if event.side is Side.LEAVING:
                    comparisons[name].leaving(event.frame, direction, event.time)
                else:
                    trusted = event.time > begun
                    comparisons[name].entering(event.frame, direction, event.time, trusted)
            if not isinstance(event, Audit) or event.time < begun:
                continue
            if event.lapses != start.lapses or not self._wanted():
                return 0
            if refused := event.refused - start.refused:
                return max((refused // (copies or 1)).bit_length(), 1)
            if event.missing == start.missing:
                proven = event.time
                with self._lock:
                    for name, comparison in comparisons.items():
                        self._tally.add(name, comparison.settle(proven))
            elif event.time > proven + _UNPROVEN_SECONDS:
                return 1
            if (seconds := event.time - reviewed) > _REVIEW_SECONDS:
                load = (time.process_time() - worked) / seconds / self._task.host.watcher_cpu
                if load > 1:
                    return int(load).bit_length()
                room = int(min(RATE * seconds / 4 / (copies or 1), 1 / load))
                if sample.bits and room > 1:
                    return -min(room.bit_length() - 1, _WIDENING)
                stale = event.time > begun + _ROUND_SECONDS or self._tally.compared == compared
                if sample.bits and stale:
                    return 0
                reviewed, copies, compared = event.time, 0, self._tally.compared
                worked = time.process_time()


def _answer(listener: socket.socket, watchers: list[Watcher]) -> None:
    while True:
        with suppress(OSError, InputError), listener.accept()[0] as line:
            line.settimeout(1)
            if line.recv(1):
                document = watchers[0].document() if watchers else {"state": "starting"}
                line.sendall(json.dumps(document).encode())


def _main(switch: Switch, task: Task, descriptor: int, made: os.stat_result) -> None:
    listener = socket.socket(fileno=descriptor)

    def wanted() -> bool:
        with suppress(OSError):
            return os.path.samestat(os.stat(listener.getsockname()), made)
        return False

    watchers: list[Watcher] = []
    threading.Thread(target=_answer, args=(listener, watchers), daemon=True).start()
    watchers.append(Watcher(switch, task, wanted))
    watchers[0].watch()


if __name__ == "__main__":
    _main(*pickle.load(sys.stdin.buffer))
