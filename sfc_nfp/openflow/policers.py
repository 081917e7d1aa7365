"""The limits among an offloaded function's rules: meters, and passes through the plug-in.

At a limit that needs a module, the search ends and the packet goes to that module's pass. If it
comes back, it starts over, with the bits of that limit and of those before it set. The rules up to
there then neither count, log nor charge it again.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from nfp_analyzer.behaviour import Police
from nfp_analyzer.fields import Field
from nfp_analyzer.flatten import Entry, Raise
from nfp_analyzer.limits import Bucket, Limit
from nfp_analyzer.match import Match
from nfp_analyzer.native import Code, Response
from nfp_analyzer.notation import joined
from nfp_analyzer.offload import PER_PACKET
from nfp_analyzer.passage import OTHER_END
from nfp_analyzer.plan import Hop, Offload, Policy
from nfp_analyzer.policing import MAX_LIMITS, OPENS, policers
from sfc_nfp.kinds import connlimit, hashlimit
from sfc_nfp.kinds._subjects import Grouping
from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.pipeline import FACTS, GATE, VERDICT, Fact, Table, Verdict
from sfc_nfp.openflow.site import Site
from sfc_nfp.plugin.apps import App, Pass
from sfc_nfp.plugin.script import Label, Step

_LATER = ("ack", "rst")


def wanted(policy: Policy, hop: Hop) -> dict[str, Pass]:
    """An allowance lasts for as long as its rule's text does, on whatever line."""
    passes, name, seen = {}, hop.function.name, Counter[str]()
    for police, (entry, *_) in policers(hop.offload).items() if hop.offload else ():
        if police.limit.module:
            text = f"{entry.match[Field.FAMILY]} {entry.rule.text}"
            seen[text] += 1
            owner = "rule", policy.name, name, text, str(seen[text])
            step = Step(_code(police.limit), Label(policy.name, name), owner, 0, Response.DISCARD)
            passes[_name(hop, police)] = Pass(steps=(step,))
    return passes


def _name(hop: Hop, police: Police) -> str:
    return f"{hop.function.name}/pass/limit/{police.number}"


def _code(limit: Limit) -> Code:
    source, destination = limit.prefixes
    grouping = Grouping(
        limit.per, prefixes=(min(source, 32), min(destination, 32), *limit.prefixes)
    )
    if isinstance(limit.allowance, Bucket):
        return hashlimit.code(grouping, limit.allowance)
    return connlimit.code(grouping, limit.allowance, connlimit.NETFILTER_TIMEOUT)


def meter_of(site: Site, police: Police) -> int:
    return pipeline.meter(site.chain, site.slot, police.number)


def asks_a_module(entry: Entry) -> bool:
    police = entry.rule.action
    return (
        isinstance(police, Police) and bool(police.limit.module) and isinstance(entry.result, Raise)
    )


def waypoints(offload: Offload) -> dict[tuple[int, int], Fact]:
    """By table and position, the entries that a packet may meet again after a module, each with
    the bit that says that it does.
    """
    found: dict[tuple[int, int], Fact] = {}
    passed, passed_in = None, None
    for number, flat in reversed(list(enumerate(offload.tables))):
        for position, entry in reversed(list(enumerate(flat.entries))):
            if isinstance(entry.rule.action, Police) and asks_a_module(entry):
                passed, passed_in = _bit(Fact.POLICED, entry.rule.action), number
            if passed and (number != passed_in or isinstance(entry.result, Raise)):
                found[number, position] = passed
    return found


def _bit(group: Fact, police: Police) -> Fact:
    return Fact((group.value & -group.value) << police.number % MAX_LIMITS)


def _up_to(group: Fact, police: Police) -> Fact:
    return Fact(group.value & (2 * _bit(group, police).value - 1))


def write(site: Site, apps: Mapping[str, App]) -> dict[int, str]:
    """All but the rules' own flows. Returns the meters."""
    meters = {}
    for police, entries in policers(site.offload).items():
        app = apps.get(_name(site.hop, police))
        if isinstance(app, Pass):
            _through_module(site, police, entries, app)
        elif isinstance(police.limit.allowance, Bucket):
            meters[meter_of(site, police)] = hashlimit.meter(police.limit.allowance)
    return meters


def _through_module(site: Site, police: Police, entries: list[Entry], app: Pass) -> None:
    way = site.hop.direction
    send, gate = site.send(app.input(way)), app.output(0, way)
    policed = VERDICT.has(Verdict.POLICED + police.number)
    for table in (Table.FIRST_VERDICT, Table.LATER_VERDICT)[: 1 + site.offload.stateful]:
        site.add(table, 50, policed, "ct_clear" * site.offload.stateful, send)
        # Nothing would say that it is a proxy when it came back.
        undecided = VERDICT.set(Verdict.UNDECIDED)
        site.add(table, 51, joined(policed, Fact.PROXY.holds), undecided, table.go)
    passed = joined((_up_to(Fact.POLICED, police) | Fact.WATCHED).note, Table.ADMIT.go)
    if police.limit.module != "connlimit":
        site.receive(gate, passed)
        return
    # The module must also see the rest of each connection, to know when it ends.
    site.receive(gate, _up_to(Fact.WATCHED, police).note, Table.ADMIT.go)
    site.add(
        Table.RECEIVED, 10, [joined(GATE.has(gate), each) for each in site.spelled([OPENS])], passed
    )
    unseen = FACTS.has(0, _bit(Fact.WATCHED, police) | Fact.PROXY | Fact.COPIED)
    connections = dict.fromkeys(site.spelled(_connections(entries)))
    watched = [
        joined(unseen, each, f"tcp_flags=+{flag}") for each in connections for flag in _LATER
    ]
    site.add(Table.FIT, 19 - police.number % MAX_LIMITS, watched, send)


def _connections(entries: list[Entry]) -> Iterator[Match]:
    """Both ways."""
    for entry in entries:
        kept = {f: v for f, v in entry.match.items() if f not in {*PER_PACKET, Field.DIRECTION}}
        yield kept
        yield {OTHER_END.get(field, field): values for field, values in kept.items()}
