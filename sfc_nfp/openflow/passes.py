"""The flows and apps of the functions that run inside the switch.

A pass's outputs say whether a verdict is final. If it is, the connection's mark notes the exit, and
later packets take that exit without the plug-in. The mark also holds part of the pass's digest, so
any change to its functions voids it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nfp_analyzer import passes, traffic
from nfp_analyzer.fields import Direction, Family, Field, Protocol
from nfp_analyzer.match import one_of
from nfp_analyzer.native import Code
from nfp_analyzer.notation import joined, protocol_text, spell_matches
from nfp_analyzer.passes import Members
from nfp_analyzer.plan import Policy
from sfc_nfp.openflow.pipeline import GATE, MARK, Counter, Table
from sfc_nfp.openflow.place import Place
from sfc_nfp.openflow.program import Port
from sfc_nfp.openflow.site import Site, at
from sfc_nfp.plugin.apps import Pass
from sfc_nfp.plugin.script import Label, Step

_TRACKED = spell_matches({**each, Field.FRAGMENT: one_of(0)} for each in traffic.TRANSPORT)
_OPENS_OR_CLOSES = [
    f"{protocol_text(family, Protocol.TCP)},tcp_flags=+{flag}"
    for family in Family
    for flag in ("syn", "fin", "rst")
]
_SETTLED = 0x80


def name(members: Members) -> str:
    return f"{members[0][0].name}/pass/{members[-1][0].name}"


def wanted(policy: Policy) -> dict[str, Pass]:
    return {
        name(members): Pass(
            steps=tuple(_steps(policy, members)),
            settles=bool(passes.settled_directions(members)),
            guards=not all(each.declared and each.declared.only_reads for each, _ in members),
        )
        for members in passes.passes(policy)
    }


def _redirects(members: Members) -> list[str]:
    """The port of each exit from 1."""
    return list(dict.fromkeys(its.redirect for _, its in members if its.redirect))


def _steps(policy: Policy, members: Members) -> Iterator[Step]:
    """A module that others need runs once each way, ahead of the first that the packet meets."""
    users: dict[Code, list[int]] = {}
    for position, (_, native) in enumerate(members):
        for needed in (each for use in native.uses for each in use.code.needs):
            users.setdefault(needed, []).append(position)

    def owner_of(needed: Code) -> tuple[str, ...]:
        return "function", policy.name, members[users[needed][0]][0].name

    def serving(position: int, way: Direction) -> Iterator[Step]:
        function, native = members[position]
        for code in (each for each, its in users.items() if its[-way] == position):
            step = Step(code, Label(policy.name, function.name), owner_of(code), position, None)
            ways, memory = frozenset({way}), native.memory_mib
            yield replace(step, directions=ways, primary=False, serves=True, memory_mib=memory)

    for position, (function, native) in enumerate(members):
        yield from serving(position, Direction.FORWARD)
        for use in native.uses:
            owner: tuple[str, ...] = ("function", policy.name, function.name)
            if use.cluster:
                owner = "cluster", policy.tenant, use.cluster
            # What it keeps for a needed module's entries holds for that one state alone.
            for needed in use.code.needs:
                owner = (*owner, Step(needed, Label("", ""), owner_of(needed)).state_key.hex())
            yield Step(
                use.code,
                Label(policy.name, function.name, use.cluster or ""),
                owner,
                position,
                native.response if use.judges else None,
                _redirects(members).index(native.redirect) + 1 if native.redirect else 0,
                native.directions,
                primary=use is native.uses[-1],
                memory_mib=native.memory_mib,
            )
        yield from serving(position, Direction.REVERSE)


def write(
    members: Members,
    app: Pass,
    places: Mapping[tuple[str, Direction], Place],
    ports: Mapping[str, Port],
) -> None:
    settled = passes.settled_directions(members)
    zone = places[members[0][0].name, Direction.FORWARD].zone() if settled else 0
    for way in Direction:
        line = [places[each.name, way].site for each, _ in members][:: -1 if way else 1]
        first, last = line[0], line[-1]
        # Packets go on only from the last, so a pass takes as many flows whatever its length.
        for inner in line[:-1]:
            inner.flows.clear()
        onward = joined(at(last.id), Table.ONWARD.go)
        exits = [onward, *(f"output:{ports[each].number}" for each in _redirects(members)), ""]
        for exit, actions in enumerate(exits[:-1]):
            last.receive(app.output(exit, way), actions)
        for exit, actions in enumerate(exits if settled else ()):
            gate = app.output(exit, way, final=True)
            last.receive(gate, actions)
            if way in settled:
                final = [joined(GATE.has(gate), each) for each in _TRACKED]
                last.add(Table.RECEIVED, 10, final, _note(last, zone, _mark(app, exit)), actions)
        if members[0][1].settings is not None:
            continue
        inspected = any(way in step.directions for step in app.steps)
        send = first.send(app.input(way))
        first.add(Table.DISPATCH, 0, "", send if inspected else onward)
        if way in settled:
            _fast_path(first, app, zone, send, exits)
        elif settled:
            # The switch finds a TCP connection invalid if it sees no acknowledgements.
            seen = joined(first.ct(zone=zone), "ct_clear")
            first.add(Table.DISPATCH, 20, _TRACKED, seen, send if inspected else onward)


def _mark(app: Pass, exit: int) -> int:
    return int.from_bytes(app.digest[:3]) << 8 | _SETTLED | exit


def _note(site: Site, zone: int, mark: int) -> str:
    return joined(site.ct("commit", f"exec({MARK.set(mark)})", zone=zone), "ct_clear")


def _fast_path(site: Site, app: Pass, zone: int, send: str, exits: Sequence[str]) -> None:
    site.add(Table.DISPATCH, 20, _TRACKED, site.ct(then=Table.SETTLED, zone=zone))
    # These may end the connection or start another, so they leave it to be settled anew.
    marked = [joined(each, MARK.has(_SETTLED, _SETTLED)) for each in _OPENS_OR_CLOSES]
    site.add(Table.SETTLED, 20, marked, _note(site, zone, 0), send)
    for exit, actions in enumerate(exits):
        match = joined("ct_state=+trk-inv", MARK.has(_mark(app, exit)))
        counter = Counter.SETTLED if not exit else Counter.REDIRECTED if actions else Counter.DENIED
        site.add(Table.SETTLED, 10, match, "ct_clear" * bool(actions), actions, count=counter)
    site.add(Table.SETTLED, 0, "", "ct_clear", send)
