"""The functions that a running pass holds: their counters, their alerts and their state."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sfc_nfp.plugin import alerts, script
from sfc_nfp.plugin.alerts import Alert
from sfc_nfp.plugin.apps import Pass
from sfc_nfp.plugin.control import Control, Instance, Operation, PluginError, question
from sfc_nfp.plugin.script import Label

COUNTERS = ("packets", "detected", "alerts", "discarded", "redirected", "sent")
PIECE_SIZE = 1024
_MODULE_COUNTERS = 24
_VALUES = struct.Struct(f"<{len(COUNTERS) + _MODULE_COUNTERS}Q")
_CURSOR = struct.Struct("<Q")


@dataclass(frozen=True, slots=True)
class Running:
    """One step. A function has one for each of its clusters."""

    base: int
    step: int
    label: Label
    module: str
    primary: bool
    serves: bool
    counters: dict[str, int]
    """The function's, then its module's."""


def steps(plugin: Control, instances: Iterable[Instance]) -> list[Running]:
    places = [
        (each.base, step)
        for each in instances
        if each.kind == Pass.kind
        for count in [each.counters["steps"]]
        if isinstance(count, int)
        for step in range(count)
    ]
    answers = plugin.ask([question(Operation.INSPECT, *place) for place in places])
    return [
        _running(*place, answer.parameters)
        for place, answer in zip(places, answers, strict=True)
        if answer.parameters
    ]


def _running(base: int, step: int, answer: bytes) -> Running:
    module, _, _, label, *_, primary, serves, _ = script.HEADER.unpack_from(answer)
    values = _VALUES.unpack_from(answer, script.HEADER.size)
    own = script.text(answer[script.HEADER.size + _VALUES.size :]).split()
    counters: dict[str, int] = {}
    for name, value in zip((*COUNTERS, *own), values, strict=False):
        counters[f"module_{name}" if name in counters else name] = value
    return Running(
        base, step, Label.decode(label), script.text(module), bool(primary), bool(serves), counters
    )


def recent_alerts(plugin: Control, step: Running, after: int = 0) -> list[Alert]:
    """Those with a higher number, of the function's last 16."""
    found: list[Alert] = []
    size = alerts.LAYOUT.size
    while after < step.counters["alerts"]:
        [answer] = plugin.ask([question(Operation.ALERTS, step.base, step.step, after)])
        if not (records := answer.parameters):
            break
        found += [Alert.decode(records[at : at + size]) for at in range(0, len(records), size)]
        after = found[-1].number
    return found


def pull(plugin: Control, step: Running) -> Iterator[bytes]:
    """Traffic goes on meanwhile, so the pieces are of slightly different moments."""
    cursor = 0
    while True:
        [answer] = plugin.ask([question(Operation.PULL, step.base, step.step, cursor)])
        if not answer.parameters:
            raise PluginError(f"{step.label.function} was replaced meanwhile; try again")
        (cursor,), piece = _CURSOR.unpack_from(answer.parameters), answer.parameters[_CURSOR.size :]
        if not piece:
            return
        yield piece


def push(plugin: Control, step: Running, pieces: Iterable[bytes]) -> None:
    """They are merged into the state, in any order."""
    requests = [question(Operation.PUSH, step.base, step.step, 0, piece) for piece in pieces]
    if any(answer.missing for answer in plugin.ask(requests)):
        raise PluginError(f"{step.label.function} was replaced meanwhile; try again")
