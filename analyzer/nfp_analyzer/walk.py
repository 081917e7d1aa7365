"""Runs one packet through one table, rule by rule, taking each unknown condition both ways.

This is the slow and obvious twin of the evaluation over sets of headers. The ways that a packet
can take are merged wherever they carry the same packet, and a chain is walked once for each packet
that enters it, so the work does not grow with the number of ways.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum, auto
from operator import itemgetter

from nfp_analyzer.behaviour import (
    Accept,
    Drop,
    Effect,
    Jump,
    Log,
    Opaque,
    Return,
    Rule,
    SetMark,
    Table,
    Translate,
)
from nfp_analyzer.fields import WRITABLE_HEADER, Family, Field
from nfp_analyzer.match import Match, Range
from nfp_analyzer.match_index import MatchIndex

type Bounds = tuple[Range, ...]
"""What is known of a packet: the lowest and highest value of each field, in the fields' order."""

MAX_FORKS = 64
"""More packets than this are merged into one that bounds them all."""

_MAX_ENTERED = 255
"""No rule can ask for more hits in a list than this."""

_FEW = 8
_INDEX = {field: index for index, field in enumerate(Field)}
# A packet whose state is not known may also be untracked, which is one past the states.
_ANY = {field: (0, field.top + (field is Field.CT_STATE)) for field in Field}


class End(IntEnum):
    ACCEPT = auto()
    DROP = auto()
    RETURN = auto()


_ENDS = tuple(End)
type Ends = dict[End, set[Bounds]]


def bound(packet: Bounds, field: Field) -> Range:
    return packet[_INDEX[field]]


def changed(packet: Bounds, changes: Mapping[Field, Range]) -> Bounds:
    bounds = list(packet)
    for field, known in changes.items():
        bounds[_INDEX[field]] = known
    return tuple(bounds)


def forget(packet: Bounds, fields: Iterable[str]) -> Bounds:
    names = frozenset(fields)
    return changed(packet, {field: _ANY[field] for field in _INDEX if field in names})


def hull(packets: Iterable[Bounds]) -> Bounds:
    return tuple(
        (min(low for low, _ in each), max(high for _, high in each))
        for each in zip(*packets, strict=True)
    )


def capped(packets: set[Bounds]) -> set[Bounds]:
    return packets if len(packets) <= MAX_FORKS else {hull(packets)}


def fit(matches: Iterable[Match], packet: Bounds) -> bool | None:
    """None where it depends on what is not known of the packet."""
    best: bool | None = False
    for match in matches:
        sure = True
        for field, values in match.items():
            low, high = packet[_INDEX[field]]
            if len(values) > _FEW:
                at = bisect_left(values, low, key=itemgetter(1))
                values = values[at : at + 1]
            for first, last in values:
                if first <= high and low <= last:
                    sure &= first <= low and high <= last
                    break
            else:
                break
        else:
            if sure:
                return True
            best = None
    return best


def _open_bits(mark: Range) -> int:
    """The bits in which two marks within these bounds may differ."""
    return (1 << (mark[0] ^ mark[1]).bit_length()) - 1


def bears(tests: Iterable[tuple[int, int, bool]], packet: Bounds) -> bool | None:
    """Whether its mark passes the tests."""
    mark = bound(packet, Field.MARK)
    open_bits, sure = _open_bits(mark), True
    for value, mask, equal in tests:
        differs = bool((mark[0] ^ value) & mask & ~open_bits)
        if not differs and mask & open_bits:
            sure = False
        elif differs is equal:
            return False
    return sure or None


def _marked(packet: Bounds, action: SetMark) -> Bounds:
    mark = bound(packet, Field.MARK)
    value, open_bits = mark[0] & ~action.clear ^ action.flip, _open_bits(mark) & ~action.clear
    return changed(packet, {Field.MARK: (value & ~open_bits, value | open_bits)})


def end_fields(packet: Bounds, source: bool) -> tuple[Field, Field]:
    """The address and port of one end."""
    family = Family(bound(packet, Field.FAMILY)[0])
    return (family.source, Field.TP_SRC) if source else (family.destination, Field.TP_DST)


def _translated(packet: Bounds, action: Translate) -> Bounds:
    address, port = end_fields(packet, action.source)
    low, high = bound(packet, port)
    ports = action.ports or (0, port.top)
    kept = not action.random and ports[0] <= low and high <= ports[1]
    addresses = action.addresses or bound(packet, address)
    return changed(packet, {address: addresses, port: (low, high) if kept else ports})


def _affected(packet: Bounds, action: Effect) -> Bounds:
    if action.tos is None:
        return forget(packet, action.writes)
    (clear, flip), (low, high) = action.tos, bound(packet, Field.NW_TOS)
    values = [value & ~clear ^ flip for value in range(low, high + 1)]
    return changed(packet, {Field.NW_TOS: (min(values), max(values))})


def _changes_nothing(rule: Rule) -> bool:
    action = rule.action
    silent = isinstance(action, Log) or (isinstance(action, Effect) and not action.writes)
    return silent and not rule.idle.adds


class _Shortlist:
    """One chain's rules that can change a packet's fate."""

    def __init__(self, chain: Sequence[Rule]) -> None:
        self._rules = [rule for rule in chain if rule.matches and not _changes_nothing(rule)]
        self._owners: list[tuple[Rule, int]] = []
        """For each match, its rule and the position of the next rule's first match."""
        for rule in self._rules:
            self._owners += [(rule, len(self._owners) + len(rule.matches))] * len(rule.matches)
        self._index = MatchIndex([match for rule in self._rules for match in rule.matches])
        self._fields = [(field, _INDEX[field]) for field in self._index.fields]

    def rules(self, live: Sequence[Bounds]) -> Iterator[Rule]:
        """Those that may match one of `live`, which the caller changes as it goes."""
        if len(self._rules) <= _FEW:
            yield from self._rules
            return
        asked: Sequence[Bounds] = ()
        position = hits = 0
        while True:
            if live != asked:
                asked, hits = list(live), 0
                for packet in live:
                    hits |= self._index.meeting({f: (packet[at],) for f, at in self._fields})
            if not (ahead := hits >> position):
                return
            rule, position = self._owners[position + (ahead & -ahead).bit_length() - 1]
            yield rule


class Shortlists:
    """Spares many packets the rules that they cannot match. The tables must outlive it."""

    def __init__(self) -> None:
        self._known: dict[int, _Shortlist] = {}

    def rules(self, chain: Sequence[Rule], live: Sequence[Bounds]) -> Iterator[Rule]:
        if id(chain) not in self._known:
            self._known[id(chain)] = _Shortlist(chain)
        return self._known[id(chain)].rules(live)


class Walk:
    """One packet's visit to one function.

    `note` hears of each rule that it may match; with `shortlists`, only of those that matter.
    """

    def __init__(
        self,
        idle: bool,
        note: Callable[[Table, Rule, bool], None] | None,
        shortlists: Shortlists | None,
    ) -> None:
        self._idle, self._note, self._shortlists = idle, note, shortlists
        self._entered: Counter[str] = Counter()
        self._walked: dict[tuple[str, Bounds], Ends] = {}

    def table(self, table: Table, packet: Bounds) -> tuple[set[Bounds], bool]:
        """The packets that may come out of it, and whether it may drop this one."""
        self._walked.clear()
        ends = self._chain(table, table.entry, packet)
        undecided = ends[End.RETURN]
        if undecided and self._note:
            self._note(table, table.policy, True)
        if isinstance(table.policy.action, Drop):
            return ends[End.ACCEPT], bool(ends[End.DROP] or undecided)
        return ends[End.ACCEPT] | undecided, bool(ends[End.DROP])

    def _chain(self, table: Table, name: str, packet: Bounds) -> Ends:
        if (name, packet) in self._walked:
            return self._walked[name, packet]
        ends: Ends = {end: set() for end in _ENDS}
        live, chain = [packet], table.chains[name]
        for rule in self._shortlists.rules(chain, live) if self._shortlists else chain:
            if len(live) == 1 and fit(rule.matches, live[0]) is False:
                continue
            going_on: set[Bounds] = set()
            for each in live:
                matched = self._matched(rule, each)
                if matched is not True:
                    going_on.add(each)
                if matched is not False:
                    if self._note:
                        self._note(table, rule, bool(matched))
                    going_on |= self._act(table, rule, each, ends)
            live[:] = capped(going_on)
            if not live:
                break
        ends[End.RETURN].update(live)
        ends = self._walked[name, packet] = {end: capped(each) for end, each in ends.items()}
        return ends

    def _matched(self, rule: Rule, packet: Bounds) -> bool | None:
        fits = fit(rule.matches, packet)
        if rule.marked and fits is not False:
            marked = bears(rule.marked, packet)
            fits = fits if marked else marked
        if fits is False or not (rule.unknown or rule.idle.adds):
            return fits
        if not self._idle:
            return None if rule.unknown else fits
        empty = all(self._entered[name] < hits for name, hits in rule.idle.checks)
        for name in rule.idle.adds:
            if self._entered[name] < _MAX_ENTERED:
                self._entered[name] += 1
                self._walked.clear()
        if not rule.unknown:
            return fits
        return (rule.idle.holds and fits) if empty else None

    def _act(self, table: Table, rule: Rule, packet: Bounds, ends: Ends) -> set[Bounds]:
        """Adds to `ends`, and returns the packets that go on to the next rule."""
        match rule.action:
            case Accept():
                ends[End.ACCEPT].add(packet)
            case Drop():
                ends[End.DROP].add(packet)
            case Return():
                ends[End.RETURN].add(packet)
            case Translate() as action:
                ends[End.ACCEPT].add(_translated(packet, action))
            case Effect() as action:
                return {_affected(packet, action)}
            case SetMark() as action:
                return {_marked(packet, action)}
            case Opaque():
                beyond = {Field.CT_STATE, Field.NW_TTL, Field.MARK}
                anything = forget(packet, WRITABLE_HEADER | beyond)
                ends[End.ACCEPT].add(anything)
                ends[End.DROP].add(packet)
                return {anything}
            case Jump(chain=chain, goto=goto):
                inner = self._chain(table, chain, packet)
                for end in End if goto else (End.ACCEPT, End.DROP):
                    ends[end] |= inner[end]
                return set() if goto else inner[End.RETURN]
            case _:
                return {packet}
        return set()
