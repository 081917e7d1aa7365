"""Keeps a datagram from taking one order up to a function, and another after it.

A function that reassembles keeps a fragment for up to a minute, where no drain reaches it. If an
update puts a function ahead of it, and that or a later update takes one from behind it, the
fragment would come out having met neither. Any fragment with the same addresses and id can complete
it, even one of a whole and harmless datagram. So the function gets none until its own have expired.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nfp_analyzer.fields import Family
from sfc_nfp.openflow import parking, pipeline
from sfc_nfp.openflow.pipeline import Table
from sfc_nfp.openflow.program import ABSENT
from sfc_nfp.switch import abandoned
from sfc_nfp.switch.abandoned import Place, Waiting
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import Record
from sfc_nfp.switch.update import Update, ways_of

_FLOW = re.compile(r"(?m)^ *cookie=(0x\w+), duration=(\d+).*n_packets=(\d+).*$")
type _Left = dict[Family, int]
"""The seconds for which fragments may yet wait."""


@dataclass
class Fences:
    commands: list[str] = field(default_factory=list)
    warnings: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By chain."""


@dataclass
class _Parked:
    """What the switch's flows say."""

    entered: dict[tuple[int, int], _Left] = field(default_factory=lambda: defaultdict(dict))
    """By chain and slot."""
    noted: dict[int, _Left] = field(default_factory=lambda: defaultdict(dict))
    """By port."""
    noted_by: dict[int, int] = field(default_factory=dict)
    """The chain of each such port."""


def needed(switch: Switch, updates: Sequence[Update]) -> Fences:
    """No fragment may enter by an old way after this call, unless it is made again."""
    fences = Fences()
    if not any(each.reroutes or not each.difference.programmed for each in updates):
        return fences
    if any(each.old and each.difference.programmed and each.reroutes for each in updates):
        switch.settle()
    parked = _read(switch, {each.new.id for each in updates if each.old and each.old.restored})
    for each in updates:
        for port, left in _stranded(each, parked):
            parked.noted[port] = _longer(parked.noted[port], left)
            fences.commands += (parking.note(each.new.id, port, *one) for one in left.items())
    waiting = abandoned.read(switch)
    for each in updates:
        for name, left in _exposed(each, parked.noted, waiting):
            slot = each.new.functions[name].slot
            fences.commands += (parking.fence(each.new.id, slot, *one) for one in left.items())
            fences.warnings[each.new.name] += (
                f"{name} gets no IPv{family.name[-1]} fragments for {seconds} s: one that waits "
                "inside it could otherwise come out past another function"
                for family, seconds in left.items()
            )
    return fences


def abandon(switch: Switch, records: Sequence[Record], lost: Container[int]) -> None:
    """For chains that no fragment enters any more. Those in `lost` have no counters."""
    switch.settle()
    parked, now = _read(switch, {each.id for each in records if each.restored}), time.time()
    going = {each.id for each in records}
    found: list[tuple[int, _Left, Place | None]] = [
        (port, parked.noted[port], None)
        for port, chain in parked.noted_by.items()
        if chain in going
    ]
    for record in records:
        places = _places(record)
        for port, way in ways_of(record).items():
            left = parking.SECONDS if record.id in lost else parked.entered[record.id, way.slot]
            found.append((record.numbers[port], left, places[port]))
    abandoned.add(
        switch,
        [
            Waiting(port, family, now + seconds, place)
            for port, left, place in found
            for family, seconds in left.items()
            if seconds > 0 and port != ABSENT
        ],
    )


def _places(record: Record) -> dict[str, Place]:
    names = {each.slot: name for name, each in record.functions.items()}
    return {
        port: Place([names[s] for s in way.ahead], [names[s] for s in way.behind], record.wiring)
        for port, way in ways_of(record).items()
    }


def _read(switch: Switch, restored: set[int]) -> _Parked:
    """The counters of a chain that was `restored` have missed what came before them."""
    parked = _Parked()
    for flow in _FLOW.finditer(switch.ofctl("dump-flows", f"table={Table.PARKED.value}")):
        numbers = {name: int(n) for name, n in re.findall(r"(\w+)=(\d+)[, ]", flow[0])}
        family = Family.IPV6 if "ipv6" in flow[0] else Family.IPV4
        chain, slot, _ = pipeline.read_cookie(int(flow[1], 16))
        if "in_port" in numbers:
            parked.noted_by[numbers["in_port"]] = chain
            parked.noted[numbers["in_port"]][family] = max(
                1, numbers["hard_timeout"] - int(flow[2])
            )
        elif int(flow[3]) or chain in restored:
            parked.entered[chain, slot][family] = parking.SECONDS[family] - numbers["idle_age"]
    return parked


def _stranded(update: Update, parked: _Parked) -> Iterator[tuple[int, _Left]]:
    """The ports behind which fragments may wait that have not met all that is now ahead."""
    if not (old := update.old):
        return
    before, after = update.ways
    staying = {way.slot for way in after.values()}
    for port, way in before.items():
        overtaken = not after.get(port, way).ahead <= way.ahead
        moved = overtaken or update.rewired or way.slot not in staying
        if update.difference.programmed:
            left = parked.entered[old.id, way.slot] if moved else {}
        else:
            # The switch has lost its counters, and with them any fence.
            since = 0 if moved else int(time.time() - old.rerouted)
            left = {family: seconds - max(0, since) for family, seconds in parking.SECONDS.items()}
        left = {family: seconds for family, seconds in left.items() if seconds > 0}
        if left and old.numbers[port] != ABSENT:
            yield old.numbers[port], left


def _exposed(
    update: Update, noted: Mapping[int, _Left], waiting: Sequence[Waiting]
) -> Iterator[tuple[str, _Left]]:
    """The functions whose stranded fragments would now miss what was behind them, too."""
    before, after = update.ways
    unknown = update.rewired or not update.difference.programmed
    places = _places(update.new) if waiting else {}
    for function in filter(parking.parks, update.plan.policy.functions):
        left: _Left = {}
        for port in update.new.functions[function.name].ports:
            if unknown or port not in before or not before[port].behind <= after[port].behind:
                left = _longer(left, noted.get(update.new.numbers[port], {}))
            for each in (one for one in waiting if one.port == update.new.numbers[port]):
                if each.place is None or places[port].overtakes(each.place):
                    seconds = max(1, math.ceil(each.until - time.time()))
                    left = _longer(left, {each.family: seconds})
        yield function.name, left


def _longer(one: _Left, other: _Left) -> _Left:
    return {family: max(one.get(family, 0), other.get(family, 0)) for family in one | other}
