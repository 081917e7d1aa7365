"""A firewall that the supervisor scales, under a load that rises and falls.

The firewall takes a connection only from its SYN, so one that is moved to another instance breaks.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from sfc_nfp import chainfile
from sfc_nfp.lab import launcher
from sfc_nfp.lab.bench.callers import PACKETS_A_CALL, Callers
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import scratch_folder
from sfc_nfp.lab.namespace import Daemon
from sfc_nfp.lab.supervised import supervise
from sfc_nfp.switch import bridge, instances

NAME, MOST = "ramp", 3
_CHAIN = """name: {name}
ports: {{ingress: client, egress: server}}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    ports: {{ingress: fw-in, egress: fw-out}}
    service_rate: {service_rate}
    scale: {{max: {most}, every: 1, calm: 2, url: "{url}"}}
"""
_RULES = """*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
-A FORWARD -p tcp --syn -m conntrack --ctstate NEW -j ACCEPT
COMMIT
"""
_CALLS_AN_INSTANCE = 200
_HELD_A_STEP = 10
_SETTLING, _PLATEAU = 2, 25


@dataclass
class Ramp:
    lab: Lab
    path: Path
    launcher: launcher.Launcher
    callers: Callers
    supervisor: Daemon
    calls_an_instance: float

    def load(self, count: int) -> None:
        """Offer what so many instances are needed for."""
        self.callers.rate = (count - 0.65) * self.calls_an_instance

    def states(self) -> list[str]:
        return sorted(map(str, instances.states(self.lab.switch, NAME).values()))

    def reach(self, *states: str) -> None:
        """Wait until the instances are in these states, and no other is running."""

        def reached() -> bool:
            time.sleep(0.1)
            return self.states() == sorted(states) and len(self.launcher.running) == len(states) - 1

        self.supervisor.wait_until(reached)

    def packets(self) -> list[int]:
        switch = self.lab.switch
        switch.settle()
        return [
            e.packets for e in instances.loads(switch, bridge.read(switch).records[NAME]).values()
        ]


@contextmanager
def ramp(calls_an_instance: float, seed: int = 1) -> Iterator[Ramp]:
    """The firewall's `service_rate` is declared to suit the load, and is far below its real one."""
    with ExitStack() as stack:
        path = stack.enter_context(scratch_folder()) / "chain.yaml"
        rate = 2 * calls_an_instance * PACKETS_A_CALL
        path.write_text(_CHAIN.format(name=NAME, service_rate=rate, most=MOST, url=launcher.URL))
        path.with_name("fw.rules").write_text(_RULES)
        lab = stack.enter_context(Lab(chainfile.load(path)))
        hook = stack.enter_context(launcher.Launcher(lab).serving())
        supervisor = supervise(lab, [path])
        stack.callback(supervisor.stop)
        callers = stack.enter_context(Callers(lab, seed).running())
        yield Ramp(lab, path, hook, callers, supervisor, calls_an_instance)


def measure(seed: int, progress: Callable[[str], None]) -> dict[str, float]:
    with ramp(_CALLS_AN_INSTANCE, seed) as run:
        for count in range(1, MOST + 1):
            progress(f"raising the load to that of {count} instance(s)")
            run.load(count)
            run.reach(*["up"] * count)
            run.callers.held += _HELD_A_STEP
            time.sleep(_SETTLING)
        before = run.packets()
        time.sleep(_PLATEAU)
        loads = [now - then for now, then in zip(run.packets(), before, strict=True)]
        for count in range(MOST - 1, 0, -1):
            progress(f"lowering the load to that of {count} instance(s)")
            run.load(count)
            run.reach("draining", *["up"] * count)
            time.sleep(_SETTLING)
            run.callers.held -= _HELD_A_STEP
            run.reach(*["up"] * count)
    return {
        "scale_imbalance": max(abs(each / fmean(loads) - 1) for each in loads),
        "scale_connections_broken": run.callers.broken,
        "scale_connections": run.callers.completed + run.callers.broken,
    }
