"""Adds instances of one function as its load grows, and takes them away as it falls.

No connection is moved. A new instance gets new connections only, and only once it answers probes.
One that is to go gets none, and is stopped after its last has ended.

Each step is noted in the switch before it is taken, and can be taken twice. So a supervisor that
starts needs no other memory, and goes on from wherever the last one was.
"""

import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Literal

from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Function, Mode
from sfc_nfp.chain import Chain, Scale
from sfc_nfp.plugin.apps import PORT
from sfc_nfp.sizing import demand
from sfc_nfp.supervisor.events import Events
from sfc_nfp.supervisor.gauge import Gauge
from sfc_nfp.supervisor.launchers import Request, launcher, ports_in
from sfc_nfp.switch import bridge, instances, launched
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.instances import State
from sfc_nfp.switch.launched import Launched, Phase
from sfc_nfp.switch.probe import proofs
from sfc_nfp.switch.record import Record

_STEP_SECONDS = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 300.0
_STOP_AGAIN = 5.0


@dataclass(frozen=True, slots=True)
class Charge:
    """A chain as its keeper has it."""

    chain: Chain
    record: Record | None
    """None while an operator has deleted it."""
    reapply: Callable[[], Record]


class Scaler:
    def __init__(self, switch: Switch, events: Events, chain: str, function: str) -> None:
        self._switch, self._events, self._chain, self._function = switch, events, chain, function
        self._gauge = Gauge()
        self._calls: dict[str, Future[bytes]] = {}
        self._since: dict[tuple[str, str], float] = {}
        """When each instance was first seen warming or down, or last refused to stop."""
        self._cancelled = threading.Event()
        self._pause, self._paused_until = 0.0, 0.0
        self._step_at = 0.0
        self._in_step = False
        """The switch's groups are known to follow the phases."""
        self._troubles: dict[str, str] = {}

    def close(self) -> None:
        """A command that is running is ended. The instances stay."""
        self._cancelled.set()

    def tend(self, charge: Charge) -> None:
        """Raises InputError for as long as something is failing."""
        now = time.monotonic()
        if now >= self._step_at or any(call.done() for call in self._calls.values()):
            self._step_at = now + _STEP_SECONDS
            try:
                self._step(charge)
                self._troubles.pop("switch", None)
            except (InputError, OSError) as error:
                self._troubles["switch"] = str(error)
        if self._troubles:
            raise InputError("; ".join(self._troubles.values()))

    def _step(self, charge: Charge) -> None:
        scale = charge.chain.deployments[self._function].scale
        assert scale, "only a function with `scale` has a scaler"
        self._charge, self._record, self._scale = charge, charge.record, scale
        if self._record and not self._in_step:
            instances.note_launched(self._switch, self._chain, {})
            self._in_step = True
        for each in self._launched():
            self._advance(each)
        if self._record and time.monotonic() >= self._gauge.next_at(scale):
            self._resize(self._record, scale)
        if all(each.phase is Phase.SERVING for each in self._launched()):
            self._step_at = self._gauge.next_at(scale)

    def _launched(self) -> list[Launched]:
        found = launched.decode(instances.external_ids(self._switch), self._chain)
        return [each for each in found if each.function == self._function]

    def _resize(self, record: Record, scale: Scale) -> None:
        self._switch.settle()
        packets, now = instances.sent(self._switch, record, self._function), time.monotonic()
        if not self._gauge.count(now, packets, record.flows):
            return
        ours, states = self._launched(), instances.states(self._switch, self._chain)
        listed = self._charge.chain.deployments[self._function].instances
        named = [(states.get(e.ports.ingress), e.standby) for e in listed if e.ports]
        regular = sum(not standby for _, standby in named)
        # A standby counts only in the place of another.
        present = min(sum(state == State() for state, _ in named), regular)
        serving = [e for e in ours if states.get(e.ports[0]) == State()]
        coming = [e for e in ours if e.phase in (Phase.STARTING, Phase.WARMING)]
        leaving = [e for e in ours if e.phase is Phase.DRAINING]
        present += len(serving) + len(coming)
        [station] = (e for e in demand.of(self._charge.chain).stations if e.name == self._function)
        more = self._gauge.wanted(now, station, scale, present) - present
        more = min(more, scale.most - len(listed) - len(serving) - len(coming))
        if more <= 0 and not coming:
            self._troubles.pop("start", None)

        load = f"at {self._gauge.rate:,.0f} packets a second"
        for each in serving[::-1][: max(0, -more)]:
            self._note(each, Phase.DRAINING, f"drains, {load}")
        usable = [e for e in leaving if not states.get(e.ports[0], State(down=True)).down]
        for each in usable[: max(0, more)]:
            self._note(each, Phase.SERVING, f"serves again, {load}")
        room = scale.most - len(listed) - len(ours) if now >= self._paused_until else 0
        for _ in range(min(more - len(usable), room)):
            self._start(self._note(self._propose(), Phase.STARTING, f"starts, {load}"))

    @property
    def _its(self) -> Function:
        return next(e for e in self._charge.chain.policy.functions if e.name == self._function)

    @property
    def _outputs(self) -> tuple[str, ...]:
        return tuple(f"egress/{each.name}" for each in self._its.outputs[1:] if not each.tag)

    def _propose(self) -> Launched:
        """Its ports' names fit a network device's."""
        token, sides = secrets.token_hex(4), ["i"] if self._its.mode is Mode.TAP else ["i", "o"]
        sides += (f"{number:x}" for number, _ in enumerate(self._outputs, 1))
        ports = tuple(f"{self._function[:4]}-{token}-{side}" for side in sides)
        return Launched(self._function, f"{self._chain}-{self._function}-{token}", ports)

    def _advance(self, each: Launched) -> None:
        if launched.listed_ports(self._charge.chain).intersection(each.ports):
            self._forget(each, "is now in the chain file, and stays")
        elif each.phase is Phase.STARTING:
            self._start(each)
        elif each.phase is Phase.STOPPING:
            self._stop(each)
        elif self._record is None:
            self._stop(self._note(each, Phase.STOPPING, "goes with its chain"))
        elif each.phase is Phase.WARMING:
            self._warm(each)
        else:
            self._watch(each)

    def _start(self, each: Launched) -> None:
        try:
            if (answer := self._ask("start", each)) is None:
                return
            ports = ports_in(answer, each.ports, self._outputs)
            self._refuse_taken(each, ports)
        except InputError as error:
            self._give_up(each, str(error))
        else:
            self._advance(self._note(replace(each, ports=ports), Phase.WARMING))

    def _refuse_taken(self, each: Launched, ports: tuple[str, ...]) -> None:
        taken = {PORT, *(p for r in bridge.read(self._switch).records.values() for p in r.numbers)}
        taken.update(p for other in self._launched() if other != each for p in other.ports)
        if twice := taken.intersection(ports):
            raise InputError(f"the launcher named port {min(twice)}, which is in use")

    def _warm(self, each: Launched) -> None:
        late = self._lasted(each, each.phase) > self._scale.timeout
        try:
            record = self._holding(each)
        except InputError as error:
            self._give_up(each, str(error))
            return
        if record and self._answers(record, each):
            self._note(each, Phase.SERVING, "serves")
            self._pause = 0
            self._troubles.pop("start", None)
        elif late:
            lacking = "it answered no probe" if record else "its ports did not come"
            self._give_up(each, f"{lacking} within {self._scale.timeout:g} s")

    def _holding(self, each: Launched) -> Record | None:
        """The chain's record, if the instance is in its program or can be put there."""
        assert self._record
        if each.ports[0] not in self._record.numbers:
            if not bridge.read(self._switch).ports.keys() >= {*each.ports}:
                return None
            self._record = self._charge.reapply()
        return self._record if each.ports[0] in self._record.numbers else None

    def _answers(self, record: Record, each: Launched) -> bool:
        """On every side on which one of the function's instances has ever answered a probe."""
        proven = {port for port, _ in proofs(self._switch)}
        siblings = record.functions[self._function].instances
        silent = (side for side, port in enumerate(each.ports[:2]) if port not in proven)
        if any(one.ports[side] in proven for side in silent for one in siblings):
            return False
        return not instances.states(self._switch, self._chain)[each.ports[0]].down

    def _watch(self, each: Launched) -> None:
        """One that is down for long has lost its connections to the others."""
        name = each.ports[0]
        states: Mapping[str, State] = {}
        if self._holding(each):
            states = instances.states(self._switch, self._chain)
        if states.get(name, State(down=True)).down:
            if self._lasted(each, "down") > self._scale.timeout:
                self._stop(self._note(each, Phase.STOPPING, "goes, since it stays down"))
            return
        self._since.pop((each.name, "down"), None)
        if each.phase is Phase.DRAINING:
            # Until cached flows have followed, it may still get a new connection.
            self._switch.settle()
            if not instances.survey(self._switch, self._chain, self._function, name)[1]:
                self._stop(self._note(each, Phase.STOPPING))

    def _stop(self, each: Launched) -> None:
        if self._record and each.ports[0] in self._record.numbers:
            self._record = self._charge.reapply()
        if each.name in self._troubles and self._lasted(each, "refused") < _STOP_AGAIN:
            return
        try:
            stopped = self._ask("stop", each) is not None
        except InputError as error:
            self._troubles[each.name] = f"{each.name} did not stop: {error}"
            self._since[each.name, "refused"] = time.monotonic()
            return
        if stopped:
            self._forget(each, "has stopped")

    def _give_up(self, each: Launched, why: str) -> None:
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self._paused_until = time.monotonic() + self._pause
        self._troubles["start"] = f"an instance did not start: {why}"
        self._stop(self._note(each, Phase.STOPPING))

    def _ask(self, action: Literal["start", "stop"], each: Launched) -> bytes | None:
        """None while the launcher is at work, which must not hold up the chain's other upkeep."""
        if (call := self._calls.get(each.name)) and call.done():
            return self._calls.pop(each.name).result()
        if call is None:
            call = self._calls[each.name] = Future()
            request = Request(action, self._switch.bridge, self._chain, each, self._outputs)
            send = launcher(self._scale)

            def work(done: Future[bytes]) -> None:
                try:
                    done.set_result(send(request, self._cancelled))
                except Exception as error:
                    done.set_exception(error)

            threading.Thread(target=work, args=(call,), daemon=True).start()
        return None

    def _lasted(self, each: Launched, state: str) -> float:
        now = time.monotonic()
        return now - self._since.setdefault((each.name, state), now)

    def _note(self, each: Launched, phase: Phase, text: str = "") -> Launched:
        each, was_in_step, self._in_step = replace(each, phase=phase), self._in_step, False
        instances.note_launched(self._switch, self._chain, {each.name: each})
        self._in_step = was_in_step
        if text:
            self._tell(each, text)
        return each

    def _forget(self, each: Launched, text: str) -> None:
        instances.note_launched(self._switch, self._chain, {each.name: None})
        self._since = {key: at for key, at in self._since.items() if key[0] != each.name}
        self._calls.pop(each.name, None)
        self._troubles.pop(each.name, None)
        self._tell(each, text)

    def _tell(self, each: Launched, text: str) -> None:
        self._events.tell(self._chain, "scale", f"{self._function}: {each.name} {text}")
