"""Adds the outcomes up, and finds the rule behind each disagreement."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Field
from nfp_analyzer.findings.example import spell
from nfp_analyzer.function import Function
from nfp_analyzer.match import Packet
from nfp_analyzer.plan import Move, Plan, Policy
from nfp_analyzer.trace import trace
from nfp_analyzer.ways import longest
from sfc_nfp.shadow.comparison import Difference, Outcome
from sfc_nfp.shadow.connections import ENDS
from sfc_nfp.shadow.forecast import Forecast

MAX_LISTED = 100
_DECLARED = {
    Move.MIRROR: "it is taken to only read",
    Move.JOIN: "it is taken to write no other fields",
    Move.SKIP: "it is taken to leave this traffic alone",
}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Tally:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.functions = {f.name: f for f in plan.written.functions if f.visited}
        """Those that a packet of the serial chain waits for."""
        self._moves: dict[str, Counter[tuple[int, Move | None]]] = {
            name: Counter() for name in self.functions
        }
        self._differing: Counter[str] = Counter()
        self._listed: dict[object, dict[str, Any]] = {}

    @property
    def compared(self) -> int:
        return sum(each.total() for each in self._moves.values())

    def add(self, name: str, outcomes: Iterable[Outcome]) -> None:
        for forecast, difference in outcomes:
            self._moves[name][forecast.packet[Field.DIRECTION], forecast.move] += 1
            if difference:
                self._differing[name] += 1
                self._list(self.functions[name], forecast, difference)

    def _list(self, function: Function, forecast: Forecast, difference: Difference) -> None:
        origin, rule = _blame(function, forecast, difference)
        group = function.name, forecast.move, difference.kind, difference.fields, origin
        if group not in self._listed and len(self._listed) < MAX_LISTED:
            self._listed[group] = {
                "function": function.name,
                "move": str(forecast.move),
                "kind": difference.kind,
                "fields": list(difference.fields),
                "file": origin.file,
                "line": origin.line,
                "rule": rule,
                "packet": _spelled(forecast.packet),
                "planned": _spelled(forecast.leaving),
                "actual": _spelled(difference.left, forecast.packet[Field.CT_STATE]),
                "packets": 0,
            }
        if listed := self._listed.get(group):
            listed.update(packets=listed["packets"] + 1, last=now())

    def document(
        self, packets: Mapping[str, int], holds: Mapping[str, tuple[float, int]]
    ) -> dict[str, Any]:
        """`packets` have visited each function. `holds` has its median and how many it rests on."""
        compared = self.compared
        total = max(sum(packets.values()), compared)
        seconds = {name: median for name, (median, _) in holds.items()}
        return {
            "packets": total,
            "compared": compared,
            "share": compared / (total or 1),
            "disagreements": self._differing.total(),
            "functions": [
                {
                    "name": name,
                    "packets": max(packets.get(name, 0), moves.total()),
                    "compared": moves.total(),
                    "disagreements": self._differing[name],
                    "moves": _by_move(moves),
                    "hold_s": seconds.get(name),
                    "timed": holds[name][1] if name in holds else 0,
                }
                for name, moves in self._moves.items()
            ],
            "examples": sorted(map(dict, self._listed.values()), key=lambda each: -each["packets"]),
            "latency": self._latency(seconds),
        }

    def _latency(self, holds: Mapping[str, float]) -> dict[str, float] | None:
        """Of a packet that crosses the whole chain, or a graph's longest path, one way."""
        path = [each.name for each in longest(self._plan.written) if each.visited]
        if not all(name in holds and self._moves[name] for name in path):
            return None
        planned = 0.0
        for hop in (each for each in self._plan.hops if each.function.name in path):
            moves = self._moves[hop.function.name]
            planned += holds[hop.function.name] * moves[hop.direction, None] / moves.total()
            slowest = max((holds[each.function] for each in hop.branches), default=0)
            join = slowest + self._plan.host.join_cost * len(hop.branches)
            planned += join * moves[hop.direction, Move.JOIN] / moves.total()
        return {"serial_s": sum(holds[name] for name in path), "planned_s": planned}


def _by_move(moves: Mapping[tuple[int, Move | None], int]) -> dict[str, int]:
    counted: Counter[str] = Counter()
    for (_, move), count in moves.items():
        counted[str(move or "serial")] += count
    return dict(counted)


def _spelled(packet: Packet | None, state: int | None = None) -> str | None:
    return spell(packet if state is None else {**packet, Field.CT_STATE: state}) if packet else None


def _blame(function: Function, forecast: Forecast, difference: Difference) -> tuple[Origin, str]:
    """The rule by which the plan went, or else the function's entry in the chain file."""
    declared = function.origin, _DECLARED.get(forecast.move or Move.SKIP, "its rules accept it")
    behaviour = function.behaviour
    if behaviour is None or forecast.move in (Move.MIRROR, Move.JOIN):
        return declared
    steps = [s for s in trace(Policy("", (function,)), forecast.packet).steps if s.table]
    filters = {table.name for table in behaviour.tables if not table.translates}
    policies = {table.policy.origin for table in behaviour.tables}
    if difference.kind == "delivered":
        wanted = [[step for step in steps if step.action == "drop"]]
    else:
        accepting = [step for step in steps if step.action == "accept"]
        translating = [step for step in steps if step.action in ("snat", "dnat")]
        filtering = [step for step in accepting if step.table in filters]
        ruled = [step for step in filtering if step.origin not in policies]
        wanted = [ruled, filtering, translating, accepting]
        if ENDS.intersection(difference.fields):
            wanted.insert(0, translating)
    step = next((each[-1] for each in wanted if each), None)
    return (step.origin, step.text) if step and step.origin else declared
