"""The layers of nfp_analyzer.layers as flows. A chain at depth n is in table 100 + n."""

from collections.abc import Hashable, Iterator, Sequence
from enum import IntFlag
from itertools import count

from nfp_analyzer.aggregate import Line
from nfp_analyzer.behaviour import Translate
from nfp_analyzer.fields import Direction, Family, Field
from nfp_analyzer.layers import MAX_DEPTH, ROOT, Blur, Call, Guard, Layered, Leave, Mark, Unsettled
from nfp_analyzer.match import one_of
from nfp_analyzer.notation import joined
from nfp_analyzer.shared_sets import SharedSets
from nfp_analyzer.walk import End
from sfc_nfp.openflow import matches, sets
from sfc_nfp.openflow.pipeline import DNAT, PACKET_MARK, SNAT, Register

_SETS_TABLE, _FIRST_TABLE = 99, 100
_LAYER = Register("reg1")
_WAYS = Register("reg2")
_BLURRED = Register("reg7")
_WAITING = Register("xxreg2")
"""Bit n: a way waits at the end of the chain at depth n. To be accepted is to leave ROOT."""
_PASSING_BY = MAX_DEPTH + 1
"""The bit for a way that did not take an unknown jump."""
_RESUME, _HAND_BACK = 0, 1
"""The layers that every table has."""
_ENTERING = {one_of(each): f"in_port={each + 1}" for each in Direction}


class Way(IntFlag):
    ENDED = 1
    """No way is live."""
    DROPPED = 2
    UNSETTLED = 4

    @property
    def holds(self) -> str:
        return _WAYS.has(self, self)

    @property
    def note(self) -> str:
        return _WAYS.set(self, self)


_LIVE, _REVIVE = _WAYS.has(0, Way.ENDED), _WAYS.set(0, Way.ENDED)


def flow(table: int, priority: int, match: str, *actions: str) -> str:
    head = f"table={table:d},priority={priority}"
    return joined(head, match, f"actions={joined(*actions) or 'drop'}")


def _wait(depth: int) -> str:
    return _WAITING.set(1 << depth, 1 << depth)


def _search(depth: int, layer: int) -> str:
    return f"{_LAYER.set(layer)},resubmit(,{_FIRST_TABLE + depth})"


class Subroutines:
    def __init__(self, tables: Sequence[Layered], shared: SharedSets) -> None:
        self.flows: list[str] = []
        self.translations: dict[tuple[Family, Translate], int] = {}
        self._layers, self._conjunctions = count(_HAND_BACK + 1), count(1)
        self._shared: dict[str, None] = {}
        self._sets, self._look_up = shared, sets.BEGIN
        for number, each in enumerate(shared.sets):
            key, found = _LAYER.has(number), sets.found(number)
            self.flows += (flow(_SETS_TABLE, 0, f"{key},{m}", found) for m in sets.members(each))
            self._look_up += f",{_LAYER.set(number)},resubmit(,{_SETS_TABLE})"
        self._calls = [(each.table, self._write(each)) for each in tables]
        self.flows += self._shared

    def run(self, *, early: bool, first: bool) -> str:
        """Actions for the tables before routing, or after it. Only a `first` packet meets NAT."""
        calls = [
            call
            for table, call in self._calls
            if table.before_routing == early and (first or not table.translates)
        ]
        return joined(sets.forget(self._sets) * bool(calls), *calls)

    def _write(self, layered: Layered) -> str:
        calls: dict[str, str] = {}
        for name, layers in reversed(list(layered.chains.items())):
            depth, searches = layered.depths[name], []
            results = dict.fromkeys(line.result for layer in layers for line in layer)
            actions = {each: self._actions(each, depth, layered, calls) for each in results}
            for layer in layers:
                number = next(self._layers)
                searches.append(_search(depth, number))
                self.flows += self._layer(depth, number, layer, actions)
            if name == ROOT or any(map(_returns, results)):
                resume = joined(_LAYER.has(_RESUME), _WAITING.has(1 << depth, 1 << depth))
                self._share(depth, resume, _REVIVE, _WAITING.set(0, 1 << depth))
                searches.append(_search(depth, _RESUME))
            calls[name] = joined(*searches)
        return calls[ROOT]

    def _share(self, depth: int, match: str, *actions: str) -> None:
        self._shared[flow(_FIRST_TABLE + depth, 0, match, *actions)] = None

    def _layer(
        self, depth: int, number: int, lines: Sequence[Line], actions: dict[Hashable, str]
    ) -> Iterator[str]:
        searched = joined(_LAYER.has(number), _LIVE)
        looked_up = False
        for position, (whole, result, guard) in enumerate(lines):
            match, in_sets = sets.split(self._sets, whole)
            if in_sets and not looked_up:
                looked_up, again = True, joined(self._look_up, _search(depth, number))
                pending = joined(searched, sets.PENDING)
                yield flow(_FIRST_TABLE + depth, len(lines) - position, pending, again)
            entering = _ENTERING.get(match.get(Field.DIRECTION, ()), "")
            key = joined(searched, entering, _has(guard), in_sets)
            head = f"table={_FIRST_TABLE + depth},priority={len(lines) - position}"
            for text, action in matches.flows(
                key, match, actions[result], next(self._conjunctions)
            ):
                yield f"{head},{text},actions={action or 'drop'}"

    def _actions(
        self, result: Hashable, depth: int, layered: Layered, calls: dict[str, str]
    ) -> str:
        match result:
            case Leave(end=end, sure=sure):
                ends = {End.ACCEPT: _wait(0), End.DROP: Way.DROPPED.note, End.RETURN: _wait(depth)}
                return joined(ends[end], Way.ENDED.note * sure)
            case Call(chain=chain, goto=goto, sure=sure):
                if goto:
                    live = joined(_LAYER.has(_HAND_BACK), _LIVE)
                    self._share(depth, live, _wait(depth), Way.ENDED.note)
                call = joined(calls[chain], _search(depth, _HAND_BACK) * goto)
                bit = f"{_WAITING.name}[{_PASSING_BY}]"
                unsure = joined(f"push:{bit}", _wait(_PASSING_BY), call, f"pop:{bit}", _REVIVE)
                return call if sure else unsure
            case Mark(value=value, mask=mask):
                return joined(PACKET_MARK.set(value, mask), _BLURRED.set(0, mask))
            case Blur(bits=bits):
                return _BLURRED.set(bits, bits)
            case Translate(source=source):
                key = Family(layered.table.family or 0), result
                number = self.translations.setdefault(key, len(self.translations) + 1)
                return joined((SNAT if source else DNAT).set(number), _wait(0), Way.ENDED.note)
            case Unsettled():
                return (Way.UNSETTLED | Way.ENDED).note
        return ""


def _returns(result: Hashable) -> bool:
    if isinstance(result, Call):
        return result.goto
    return isinstance(result, Leave) and result.end is End.RETURN


def _has(guard: Hashable) -> str:
    if not isinstance(guard, Guard):
        return ""
    return joined(
        PACKET_MARK.has(guard.value, guard.mask) * bool(guard.mask),
        _BLURRED.has(0, guard.known) * bool(guard.known),
        _WAITING.has(0) * guard.alone,
    )
