"""The process that probes instances and fails them over. No plan can hold up its interpreter.

The supervisor sends it each chain's new `Watch`, or None, by name. It sends back `Link`, `Notice`
and `Verdicts`, and ends when the supervisor does.
"""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import NamedTuple

from sfc_nfp.openflow.probe import STAND_IN
from sfc_nfp.supervisor import ports
from sfc_nfp.supervisor.health import Health, Round
from sfc_nfp.switch import bypass, instances, probe
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.probe import Prober, Target
from sfc_nfp.switch.record import Record

BYPASS_SECONDS = 10
_PORTS_A_SECOND = 2000
_BATCH = 16
"""Instances probed at once. The switch drops packet-ins once 100 wait for one connection."""
_LATEST_ANSWER = 10
_RECONNECT = 0.01
_FEW_PACKETS = 2


class Watch(NamedTuple):
    record: Record
    serial: int
    """Counts the times that it was programmed."""


class Link(NamedTuple):
    """The switch has come or gone, or its ports have changed."""

    connected: bool


class Notice(NamedTuple):
    chain: str
    kind: str
    text: str


class Verdict(NamedTuple):
    chain: str
    function: str
    instance: str
    down: bool
    probed: bool
    """If not, its link alone decides."""
    bypassed: bool


Verdicts = tuple[Verdict, ...]


@dataclass(eq=False)
class _Instance:
    chain: str
    function: str
    ports: tuple[str, ...]
    target: Target
    health: Health
    told_down: bool
    """What the switch has."""
    answered: set[int] = field(default_factory=set)
    once: bool = False
    """It is asked only so that an update knows whether it can answer. Its link alone decides."""

    @property
    def excused(self) -> set[int]:
        """The sides that are asked no more."""
        return self.health.proven if self.once else set()


class _Monitor:
    def __init__(self, parent: Connection, switch: Switch, interval: float, misses: int) -> None:
        self._parent, self._switch, self._interval, self._misses = parent, switch, interval, misses
        self._watched: Mapping[str, Watch] = {}
        self._instances: list[_Instance] = []
        self._asked: dict[bytes, tuple[_Instance, int, float]] = {}
        self._received: dict[int, int] = {}
        self._proofs: set[tuple[str, str]] = set()
        self._bypassed: dict[tuple[str, str], float] = {}
        """When each bypass is next renewed."""
        self._verdicts: Verdicts = ()
        self._waiting: Mapping[str, Watch] | None = None

    def run(self) -> None:
        connected = False
        while True:
            with (
                suppress(OSError),
                closing(Prober(self._switch)) as prober,
                closing(ports.Ports(self._switch)) as view,
            ):
                view.look()
                self._tell(Link(connected := True))
                view.forwards(self._interval)
                while True:
                    self._round(prober, view)
            if connected:
                self._tell(Link(connected := False))
            self._listen()
            time.sleep(_RECONNECT)

    def _tell(self, message: Link | Notice | Verdicts) -> None:
        try:
            self._parent.send(message)
        except OSError:
            sys.exit()

    def _listen(self) -> None:
        try:
            while self._parent.poll():
                known = self._watched if self._waiting is None else self._waiting
                merged = {**known, **self._parent.recv()}
                self._waiting = {name: watch for name, watch in merged.items() if watch}
        except EOFError, OSError:
            sys.exit()

    def _round(self, prober: Prober, view: ports.Ports) -> None:
        self._listen()
        if self._waiting is not None:
            with suppress(SwitchError):
                self._watch(self._waiting)
                self._waiting = None
        batches = [
            self._instances[at : at + _BATCH] for at in range(0, len(self._instances), _BATCH)
        ]
        seconds = max(self._interval, len(view) / _PORTS_A_SECOND)
        for batch in batches or [[]]:
            for each in batch:
                each.answered |= each.excused
                for side in set(each.target.sides) - each.excused:
                    self._asked[prober.send(each.target, side)] = each, side, time.monotonic()
            self._collect(prober, seconds / (len(batches) or 1))
        # The thread that answers this has dealt with every probe before it.
        if view.look():
            self._tell(Link(connected=True))
        self._judge(prober, view)
        # What the switch refuses is tried again in the next round.
        with suppress(SwitchError):
            self._steer()
            self._keep_proofs()
        self._report()

    def _collect(self, prober: Prober, seconds: float) -> None:
        for token in prober.answers(seconds):
            if token in self._asked:
                each, side, _ = self._asked.pop(token)
                each.answered.add(side)
        oldest = time.monotonic() - _LATEST_ANSWER
        while self._asked and self._asked[token := next(iter(self._asked))][2] < oldest:
            del self._asked[token]

    def _judge(self, prober: Prober, view: ports.Ports) -> None:
        before, self._received, forwards = self._received, {}, True
        if any(each.health.suspect(each.answered) for each in self._instances):
            forwards = view.forwards(self._interval)
            self._collect(prober, self._interval / 50)
            self._received = view.received()
        sent = {port: now - before.get(port, now) for port, now in self._received.items()}
        for each in self._instances:
            numbers = each.target.ports
            link = all(map(view.is_up, each.ports, numbers, strict=True))
            if link and each.health.suspect(each.answered):
                carried = forwards and view.catches(numbers[min(each.health.proven)])
                seen = Round(link, each.answered, _emitting(each.target, sent), carried)
            else:
                seen = Round(link, each.answered)
            each.health.observe(seen)
            each.answered = set()

    def _watch(self, watched: Mapping[str, Watch]) -> None:
        stored = probe.proofs(self._switch)
        proofs = stored | self._proven(self._instances)
        kept = [e for e in self._instances if watched.get(e.chain) == self._watched[e.chain]]
        known = {(e.chain, e.ports, e.target): e for e in self._instances}
        new = [each.record for name, each in watched.items() if each != self._watched.get(name)]
        states = instances.all_states(self._switch, new)
        for record in new:
            kept += self._members(record, known, proofs, states)
        for chain, function in list(self._bypassed):
            if watched.get(chain) != self._watched[chain]:
                self._bypassed[chain, function] = 0
                now = watched[chain].record.functions.get(function) if chain in watched else None
                if not (now and now.bypass):
                    bypass.end(self._switch, self._watched[chain].record, function)
                    del self._bypassed[chain, function]
        self._watched, self._instances, self._proofs = watched, kept, stored

    def _members(
        self,
        record: Record,
        known: Mapping[tuple[str, tuple[str, ...], Target], _Instance],
        proofs: set[tuple[str, str]],
        states: Mapping[str, instances.State],
    ) -> Iterator[_Instance]:
        for name, function in record.functions.items():
            for member in function.instances:
                ingress, egress = (record.numbers[port] for port in member.ports)
                target = Target((ingress, egress), function.questions)
                down = states[member.name].down
                proven = {
                    s for s in target.sides if (member.ports[s], target.questions[s]) in proofs
                }
                old = known.get((record.name, member.ports, target))
                each = old or _Instance(
                    record.name,
                    name,
                    member.ports,
                    target,
                    Health(self._misses, down, proven),
                    down,
                )
                each.function, each.told_down = name, down
                each.once = len(function.instances) == 1 and set(target.questions) == {STAND_IN}
                yield each

    @staticmethod
    def _proven(among: Iterable[_Instance]) -> set[tuple[str, str]]:
        return {(e.ports[s], e.target.questions[s]) for e in among for s in e.health.proven}

    def _keep_proofs(self) -> None:
        if new := self._proven(self._instances) - self._proofs:
            probe.store_proofs(self._switch, dict(new))
            self._proofs |= new

    def _steer(self) -> None:
        changes: dict[str, list[_Instance]] = {}
        alive: dict[tuple[str, str], bool] = {}
        for each in self._instances:
            if each.health.down != each.told_down:
                changes.setdefault(each.chain, []).append(each)
            key = each.chain, each.function
            alive[key] = alive.get(key, False) or not each.health.down
        for chain, changed in changes.items():
            # One chain that has just been deleted must not hold up the others.
            with suppress(SwitchError):
                self._set_down(chain, changed)
        for (chain, function), lives in alive.items():
            if self._watched[chain].record.functions[function].bypass:
                self._bypass(chain, function, wanted=not lives)

    def _set_down(self, chain: str, changed: Sequence[_Instance]) -> None:
        instances.set_down(self._switch, chain, {e.ports[0]: e.health.down for e in changed})
        for each in changed:
            each.told_down = each.health.down
            who = f"{each.function}: instance {each.ports[0]}"
            if each.told_down:
                self._tell(Notice(chain, "failover", f"{who} is down: {each.health.cause}"))
            else:
                self._tell(Notice(chain, "return", f"{who} is up again"))

    def _bypass(self, chain: str, function: str, *, wanted: bool) -> None:
        record, renew = self._watched[chain].record, self._bypassed.get((chain, function))
        if wanted and time.monotonic() >= (renew or 0):
            bypass.begin(self._switch, record, function, BYPASS_SECONDS)
            self._bypassed[chain, function] = time.monotonic() + BYPASS_SECONDS / 5
            if renew is None:
                self._tell(Notice(chain, "bypass", f"{function}: traffic goes past it"))
        elif not wanted and renew is not None:
            bypass.end(self._switch, record, function)
            del self._bypassed[chain, function]
            self._tell(Notice(chain, "return", f"{function}: traffic visits it again"))

    def _report(self) -> None:
        verdicts = tuple(
            Verdict(
                *(each.chain, each.function, each.ports[0], each.told_down),
                probed=bool(each.health.proven) and not each.once,
                bypassed=(each.chain, each.function) in self._bypassed,
            )
            for each in self._instances
        )
        if verdicts != self._verdicts:
            self._verdicts = verdicts
            self._tell(verdicts)


def _emitting(target: Target, sent: Mapping[int, int]) -> set[int]:
    """What enters one side leaves by the other, where a router also answers that side's probes."""
    counts = [sent.get(port, 0) for port in target.ports]
    if target.bridged:
        return {side for side in (0, 1) if counts[1 - side] > 0}
    return {side for side in (0, 1) if counts[side] > 0 or counts[1 - side] > _FEW_PACKETS}


def serve(descriptor: int) -> None:
    parent = Connection(descriptor)
    _Monitor(parent, *parent.recv()).run()
