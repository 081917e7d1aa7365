"""`bench soak`: seeded random updates, kills and restarts under mixed traffic.

The switch and the supervisor are killed only in the first third, so that their memory can be
compared across the rest.
"""

import random
import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median

from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result
from sfc_nfp.lab.bench.scene import NAME, ORDERS, STREAMS, WAYS, Scene, staged, until
from sfc_nfp.lab.bench.witness import Stream
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.supervised import command, supervise
from sfc_nfp.plugin import control

ROUNDS = 30
ROUND_SECONDS = 60.0
RATE = 4000
CONNECTIONS = 16

_FRAGMENTED = Stream(5006, allowed=True, size=3000), Stream(70, allowed=False, size=3000)
_KNOCKS = 100
_CLOSED_PORTS = range(5080, 5100)


def run(rounds: int, seed: int, progress: Progress) -> Result:
    result = Result("soak", rounds, seed)
    with ExitStack() as stack:
        with staged(result, (*STREAMS, *_FRAGMENTED), RATE, CONNECTIONS, progress) as scene:
            soak = _Soak(scene, progress)
            soak.churn(rounds * ROUND_SECONDS)
            left = soak.wind_up()
            spaces = [each.path for each in (scene.lab.vswitch.namespace, *scene.lab.namespaces)]
            ours = {str(each.readlink()) for each in spaces}
            for each in spaces:
                stack.enter_context(each.open())  # or another lab could be given its number
        left += sorted(ours & _namespaces())
    result.figures["left_behind"] = len(left)
    result.notes += [f"Left behind: {each}" for each in left]
    return result


class _Soak:
    def __init__(self, scene: Scene, progress: Progress) -> None:
        self._scene, self._lab, self._progress = scene, scene.lab, progress
        self._draw = random.Random(scene.result.seed)
        self._chain = scene.write_chain()
        self._supervisor = supervise(self._lab, [self._chain])
        self._apply_seconds = 1.0
        self._done: Counter[str] = Counter()
        self._sent = 0
        self._fragmented: list[int] = []
        self._connections: list[int] = []

    def churn(self, seconds: float) -> None:
        """Every kind of event happens at least once, however short it is."""
        events: dict[str, Callable[[], object]] = {
            "apply": self._apply,
            "killed apply": self._kill_apply,
            "reload": self._reload,
            "rollback": partial(self._command, "rollback", NAME),
            "instance killed": partial(self._fail, "ips", "kill"),
            "instance hung": partial(self._fail, "ips", "hang"),
            "reader killed": partial(self._fail, "ids", "kill"),
        }
        restarts = {
            "supervisor killed": self._kill_supervisor,
            "switch killed": self._lab.vswitch.restart,
        }
        for _ in range(CONNECTIONS):
            self._scene.traffic.connect()
        # Before any new order, which may keep fragments out for longer than a short run lasts.
        for way in WAYS:
            self._happen("apply", partial(self._apply, way))
        began, memory = time.monotonic(), list[dict[str, float]]()
        while not self._done.keys() >= restarts.keys() or time.monotonic() < began + seconds / 3:
            for name, event in self._shuffled(events | restarts):
                self._happen(name, event)
        while len(memory) < 2 or time.monotonic() < began + seconds:
            for name, event in self._shuffled(events):
                self._happen(name, event)
                memory.append(self._memory())
                if len(memory) >= 2 and time.monotonic() > began + seconds:
                    break
        self._growth(memory)

    def wind_up(self) -> list[str]:
        """Delete the chain, and name all that the switch still has of it."""
        self._supervisor.check()
        self._supervisor.stop()
        self._command("delete", NAME)
        self._scene.tally(0)
        events = ", ".join(f"{count:,} {name}" for name, count in self._done.most_common())
        self._scene.result.figures["events"] = self._done.total()
        self._scene.result.notes.append(f"{self._sent:,} datagrams. Events: {events}.")
        self._scene.result.figures["fragmented_delivered"] = sum(self._fragmented)
        self._scene.result.notes.append(
            f"Fragmented datagrams arrived in {sum(map(bool, self._fragmented)):,} of the events."
        )
        return list(self._holdings())

    def _holdings(self) -> Iterator[str]:
        switch = self._lab.switch
        yield from switch.ofctl("dump-flows", "--no-stats").splitlines()
        for kind in ("group", "meter"):
            yield from re.findall(rf"{kind}(?:_id)?=\d+", switch.ofctl(f"dump-{kind}s"))
        yield from re.findall(r"zone=\d+", switch.appctl("dpctl/ct-get-limits"))
        yield from sorted(set(re.findall(r"zone=\d+", switch.appctl("dpctl/dump-conntrack"))))
        yield from switch.vsctl("--bare", "--columns=_uuid", "list", "CT_Zone").split()
        yield from switch.vsctl("br-get-external-id", switch.bridge).splitlines()
        with control.connect(switch) as plugin:
            yield from (f"the app at gate {each.base}" for each in plugin.instances())

    def _shuffled(
        self, events: dict[str, Callable[[], object]]
    ) -> list[tuple[str, Callable[[], object]]]:
        return self._draw.sample(list(events.items()), len(events))

    def _happen(self, name: str, event: Callable[[], object]) -> None:
        self._done[name] += 1
        if self._done.total() % 20 == 1:
            self._progress(f"event {self._done.total()}")
        for _ in range(_KNOCKS):
            with self._lab.client.namespace.socket() as knock:
                knock.setblocking(False)
                knock.connect_ex((str(self._lab.target()), self._draw.choice(_CLOSED_PORTS)))
        try:
            event()
            self._scene.until_flowing()
        except LabError as error:
            said = " | ".join(self._supervisor.output().splitlines()[-4:])
            where = f"event {self._done.total()}, {name}"
            raise LabError(f"{error} in {where}; the supervisor said: {said}") from None
        tally = self._scene.tally(0)
        self._sent += tally.sent
        self._fragmented.append(tally.delivered[_FRAGMENTED[0]])
        if tally.bypassed:
            note = f"{len(tally.bypassed):,} bypassed in event {self._done.total()}, {name}"
            self._scene.result.notes.append(f"{note}: {'; '.join(tally.astray)}")

    def _rewrite(self) -> tuple[str, ...]:
        way, order = self._draw.choice(list(WAYS)), self._draw.choice(ORDERS)
        self._scene.write_chain(way, order, refresh=self._draw.random() < 0.25)
        return order

    def _reload(self) -> None:
        order = self._rewrite()
        until(lambda: tuple(self._scene.functions()) == order, "the file was not reloaded")

    def _apply(self, way: str | None = None) -> None:
        """With a `way`, in the first order."""
        if way:
            self._scene.write_chain(way)
        else:
            self._rewrite()
        began = time.monotonic()
        self._command("apply", self._chain)
        self._apply_seconds = time.monotonic() - began

    def _kill_apply(self) -> None:
        self._rewrite()
        words = command(self._lab, "apply", self._chain)
        with suppress(subprocess.TimeoutExpired):
            seconds = self._draw.uniform(0.3, 1) * self._apply_seconds
            subprocess.run(words, capture_output=True, timeout=seconds, check=False)
        self._command("apply", self._chain)

    def _fail(self, function: str, how: str) -> None:
        instance = self._lab.instances[function][0]
        getattr(instance, how)()
        time.sleep(self._draw.random())
        instance.revive()
        until(lambda: self._all_up(function), f"{function} did not return")

    def _all_up(self, function: str) -> bool:
        return all(each["state"] == "up" for each in self._scene.functions()[function]["instances"])

    def _kill_supervisor(self) -> None:
        self._supervisor.stop()
        self._supervisor = supervise(self._lab, [self._chain])

    def _command(self, *words: str | Path) -> None:
        done = subprocess.run(command(self._lab, *words), capture_output=True, text=True)
        if done.returncode:
            raise LabError(f"{words[0]} failed: {done.stderr.strip()}")

    def _memory(self) -> dict[str, float]:
        daemons = {"switch": self._lab.vswitch.daemon, "supervisor": self._supervisor}
        sizes = {name: _resident_mb(each.process.pid) for name, each in daemons.items()}
        self._connections.append(int(self._lab.switch.appctl("dpctl/ct-get-nconns")))
        return sizes

    def _growth(self, memory: list[dict[str, float]]) -> None:
        """From the second quarter of the samples, when pools have filled, to the last."""
        quarter = max(1, len(memory) // 4)
        for name in memory[0]:
            early, late = (
                median(each[name] for each in part)
                for part in (memory[quarter : 2 * quarter], memory[-quarter:])
            )
            self._scene.result.figures[f"{name}_growth_mb"] = late - early
            self._scene.result.notes.append(f"The {name} went from {early:.0f} to {late:.0f} MB.")
        before, after = max(self._connections[: 2 * quarter]), max(self._connections)
        self._scene.result.notes.append(
            "The switch keeps the memory of its fullest connection table: "
            f"{before:,} connections by then, and {after:,} by the end."
        )


def _resident_mb(process: int) -> float:
    text = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", text)[0]) / 1024


def _namespaces() -> set[str]:
    """Those that any thread on this machine is in."""
    found = set()
    for link in Path("/proc").glob("[0-9]*/task/*/ns/net"):
        with suppress(OSError):
            found.add(str(link.readlink()))
    return found
