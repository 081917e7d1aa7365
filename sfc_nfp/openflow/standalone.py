"""One rule file as a whole OpenFlow program: in on port 1, accepted out on 2, undecided out on 3.

Replies come in on port 2 and go out on port 1. It gives verdicts and translations, and leaves out
what needs a real function beside it: logs, answers, routing. Only the parts that the rules need are
written.

One `ct` translates one end. So every connection is in one zone, with its new destination if it has
one, and one with a new source is in a second zone too, where its replies are found.
"""

from collections.abc import Iterable
from enum import IntEnum

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Behaviour, Translate
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.fields import PORT_PROTOCOLS, Family, Field, Protocol, State
from nfp_analyzer.layers import layered
from nfp_analyzer.match import Match, both, one_of
from nfp_analyzer.notation import address_text, joined, protocol_text, spell_matches
from nfp_analyzer.shared_sets import TOO_MANY_FLOWS, FlowBudget, shared_sets
from sfc_nfp.openflow import matches
from sfc_nfp.openflow.pipeline import DNAT, PACKET_MARK, SNAT, STATE, Register
from sfc_nfp.openflow.subroutines import Subroutines, Way, flow

_UNDECIDED = "output:3"
_ZONE, _SOURCE_ZONE = 4096, 4097
_TRIED = Register("reg0")
"""The translation that was last committed."""
_OPENING = Register("reg6")
_STATES = {"+est": State.ESTABLISHED, "-est+rel": State.RELATED}
# Open vSwitch takes these for the first of a connection, and netfilter does not.
_NOT_OPENING = ("+rst", "+fin", "+syn+ack")
# And the other way round.
_OPENING_TOO = ("+syn+psh-ack-fin-rst", "+syn+urg-ack-fin-rst")
_OPENING_ICMP = {Family.IPV4: 17, Family.IPV6: 139}
DISCOVERY = (*range(130, 137), 143, 151, 152)
"""The ICMPv6 types that netfilter leaves untracked, and so in none of the four states."""


class _Table(IntEnum):
    PORTS = 0
    COPIES = 1
    SOURCE_TRACKED = 2
    TRACKED = 3
    REWRITE = 4
    TRANSLATED = 5
    VERDICT = 6
    DESTINATION = 7
    COMMIT = 8
    SOURCE = 9
    OUT = 10

    @property
    def go(self) -> str:
        return f"resubmit(,{self:d})"


def program(behaviour: Behaviour) -> list[str]:
    return _Program(behaviour).flows


def _ct(zone: int, *options: str, table: _Table | None = None) -> str:
    return f"ct({joined(*options, f'zone={zone}', '' if table is None else f'table={table:d}')})"


class _Program:
    def __init__(self, behaviour: Behaviour) -> None:
        tables = layered(behaviour)
        tested = [
            line.match
            for each in tables
            for layers in each.chains.values()
            for layer in layers
            for line in layer
        ]
        self.families = sorted(behaviour.families)
        shared = shared_sets(tested)
        if FlowBudget().overdrawn_at(shared, tested) is not None:
            raise InputError(TOO_MANY_FLOWS, Origin(tables[0].table.policy.origin.file))
        self.rules = rules = Subroutines(tables, shared)
        self.ends = {translation.source for _, translation in rules.translations}
        self.flows: list[str] = []

        self.add(_Table.PORTS, 30, "in_port=3")
        self.add(_Table.PORTS, 0, "", _UNDECIDED)
        self.add(_Table.OUT, 0, "in_port=1", "output:2")
        self.add(_Table.OUT, 0, "in_port=2", "output:1")
        if not tables:
            self.add_ip(_Table.PORTS, 10, "", _Table.OUT.go)
            return
        self.add_ip(_Table.PORTS, 20, "ip_frag=yes", _UNDECIDED)
        copies = matches.copying(tested, self.families)
        self.flows += (flow(_Table.COPIES, *each) for each in copies)
        if self.ends or any(Field.CT_STATE in match for match in tested):
            start = self.track(behaviour.untracked)
        else:
            start = joined(self.run(first=True), _Table.VERDICT.go)
        self.add_ip(_Table.PORTS, 10, "", _Table.COPIES.go * bool(copies), start)
        self.add(_Table.VERDICT, 50, Way.UNSETTLED.holds, _UNDECIDED)
        self.add(_Table.VERDICT, 40, Way.ENDED.holds)
        self.add(_Table.VERDICT, 30, Way.DROPPED.holds, _UNDECIDED)
        self.add(_Table.VERDICT, 0, "", _Table.OUT.go)
        self.flows += rules.flows

    def add(self, table: _Table, priority: int, match: str | Iterable[str], *actions: str) -> None:
        listed = [match] if isinstance(match, str) else match
        self.flows += (flow(table, priority, each, *actions) for each in listed)

    def add_ip(self, table: _Table, priority: int, match: str, *actions: str) -> None:
        spelled = (joined(protocol_text(family), match) for family in self.families)
        self.add(table, priority, spelled, *actions)

    def run(self, *, first: bool) -> str:
        return joined(*(self.rules.run(early=each, first=first) for each in (True, False)))

    def track(self, untracked: int) -> str:
        """Returns the actions that look a packet's connection up. `untracked` is a mark's bit."""
        tracked, verdict = _Table.TRACKED, _Table.VERDICT.go
        invalid = joined(STATE.set(State.INVALID), self.run(first=False), verdict)
        self.add(tracked, 0, "", invalid)
        for flags, state in _STATES.items():
            begin = STATE.set(state)
            self.add(tracked, 10, f"ct_state={flags}", begin, self.run(first=False), verdict)
        first = self.run(first=True)
        if False in self.ends:
            first = joined(self.rules.run(early=True, first=True), _Table.REWRITE.go)
        opening = ["ct_state=+new"]
        for family in self.families:
            tcp, icmp = (protocol_text(family, each) for each in (Protocol.TCP, family.icmp))
            flagged = (f"{tcp},ct_state=+new,tcp_flags={each}" for each in _NOT_OPENING)
            self.add(tracked, 30, flagged, invalid)
            opening += (f"{tcp},tcp_flags={each}" for each in _OPENING_TOO)
            opening.append(f"{icmp},icmp_type={_OPENING_ICMP[family]}")
        self.add(tracked, 20, opening, _OPENING.set(1), first, verdict)
        if untracked:
            self.add(_Table.VERDICT, 25, PACKET_MARK.has(untracked, untracked), _Table.OUT.go)
        if Family.IPV6 in self.families:
            self.add(tracked, 30, (f"icmp6,icmp_type={each}" for each in DISCOVERY), _UNDECIDED)
        if not self.ends:
            commit = _ct(_ZONE, "commit"), _Table.OUT.go
            self.add_ip(_Table.VERDICT, 20, _OPENING.has(1), *commit)
            return _ct(_ZONE, table=tracked)
        self.translate_first()
        self.translate_later()
        if True not in self.ends:
            return _ct(_ZONE, table=tracked)
        self.add_ip(_Table.SOURCE_TRACKED, 0, "", _ct(_ZONE, table=tracked))
        return _ct(_SOURCE_ZONE, table=_Table.SOURCE_TRACKED)

    def translate_later(self) -> None:
        """Netfilter rewrites a destination before routing, and a source after the filters."""
        early, late = (self.rules.run(early=each, first=False) for each in (True, False))
        self.add(_Table.TRANSLATED, 0, "", late, _Table.VERDICT.go)
        for source in sorted(self.ends):
            table, way = (_Table.SOURCE_TRACKED, "+rpl") if source else (_Table.TRACKED, "-rpl")
            rewrite = _ct(_SOURCE_ZONE if source else _ZONE, "nat", table=_Table.TRANSLATED)
            for flags, state in _STATES.items():
                self.add_ip(table, 15, f"ct_state={flags}{way}", STATE.set(state), early, rewrite)
        for way, zone in (("+rpl", _ZONE), ("-rpl", _SOURCE_ZONE)):
            for flags in _STATES if True in self.ends or zone == _ZONE else ():
                leave = _ct(zone, "nat"), _Table.OUT.go
                self.add_ip(_Table.VERDICT, 10, f"ct_state={flags}{way}", *leave)

    def translate_first(self) -> None:
        late = self.rules.run(early=False, first=True)
        self.add(_Table.VERDICT, 20, _OPENING.has(1), _Table.DESTINATION.go)
        if False in self.ends:
            self.add(_Table.REWRITE, 0, "", late)
        self.add(_Table.DESTINATION, 30, DNAT.has(0), _Table.COMMIT.go)
        self.add_ip(_Table.COMMIT, 10, _TRIED.has(0), _ct(_ZONE, "commit"), _Table.SOURCE.go)
        self.add(_Table.COMMIT, 0, "", _TRIED.set(0), _Table.SOURCE.go)
        self.add(_Table.SOURCE, 30, SNAT.has(0), _Table.OUT.go)
        for source in sorted(self.ends):
            # A commit that fails hands the packet back unchanged.
            self.add(_Table.SOURCE if source else _Table.DESTINATION, 0, "", _UNDECIDED)
        for (family, translation), number in self.rules.translations.items():
            self.commit(family, translation, number)
            if not translation.source:
                self.judge_as_rewritten(family, translation, number, late)

    def commit(self, family: Family, translation: Translate, number: int) -> None:
        source, ports = translation.source, translation.ports
        assert translation.addresses, "layers hold only exact translations"
        table, then = (_Table.SOURCE, _Table.OUT) if source else (_Table.DESTINATION, _Table.COMMIT)
        chosen = (SNAT if source else DNAT).has(number)
        address = address_text(family, translation.addresses[0])
        host = address if family is Family.IPV4 else f"[{address}]"

        def translate(priority: int, match: Match, target: str) -> None:
            nat = f"nat({'src' if source else 'dst'}={target})"
            action = _ct(_SOURCE_ZONE if source else _ZONE, "commit", nat, table=table)
            untried = (joined(chosen, _TRIED.has(0), each) for each in spell_matches([match]))
            self.add(table, priority, untried, _TRIED.set(number), action)

        in_range: Match = {Field.FAMILY: one_of(family)}
        if ports:
            translate(10, in_range, f"{host}:{ports[0]}-{ports[1]}")
            port = Field.TP_SRC if source else Field.TP_DST
            (in_range,) = both([in_range], [{**traffic.TRANSPORT[0], port: (ports,)}])
        if source or not ports:
            # Given a range, Open vSwitch would move even a port that lies in it.
            translate(20, in_range, host)
        # This also keeps from `nat` a packet that it would not change: Open vSwitch may abort.
        result = {
            **in_range,
            family.source if source else family.destination: (translation.addresses,),
        }
        self.add(table, 30, (joined(chosen, each) for each in spell_matches([result])), then.go)

    def judge_as_rewritten(
        self, family: Family, translation: Translate, number: int, late: str
    ) -> None:
        """The tables after DNAT see the new destination, but only the commit may write it."""
        assert translation.addresses
        for protocol in PORT_PROTOCOLS if translation.ports else (None,):
            written = {str(family.destination): address_text(family, translation.addresses[0])}
            if protocol and translation.ports:
                written[f"{protocol.name.lower()}_dst"] = str(translation.ports[0])
            self.add(
                _Table.REWRITE,
                10,
                joined(DNAT.has(number), protocol_text(family, protocol)),
                *(f"push:{field}[],set_field:{value}->{field}" for field, value in written.items()),
                late,
                *(f"pop:{field}[]" for field in reversed(written)),
            )
