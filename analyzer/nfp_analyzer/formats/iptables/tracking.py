"""The state and conntrack matches."""

from dataclasses import dataclass

from nfp_analyzer.behaviour import SetMark, Table
from nfp_analyzer.fields import PORT_PROTOCOLS, Family, Field, State
from nfp_analyzer.formats.iptables import conditions
from nfp_analyzer.formats.iptables.cases import (
    FAILS,
    HOLDS,
    Case,
    Cases,
    conjoin,
    either,
    merged,
    unsettled,
)
from nfp_analyzer.formats.iptables.conditions import Use
from nfp_analyzer.formats.iptables.spec import Clause, Module, spell
from nfp_analyzer.match import Match, both, complement, one_of
from nfp_analyzer.partition import TooIntricateError, outside

_STATE_OPTIONS = ("--state", "--ctstate")
_ORIGINAL = {
    "--ctproto": conditions.protocol,
    "--ctorigsrc": conditions.network(source=True),
    "--ctorigdst": conditions.network(source=False),
    "--ctorigsrcport": conditions.ports(Field.TP_SRC),
    "--ctorigdstport": conditions.ports(Field.TP_DST),
}
_WITH_PORTS = one_of(*PORT_PROTOCOLS)
_CHANGING = (Field.CT_STATE, Field.NW_TOS)
_MAX_EXPOSED, _MAX_SPARED = 256, 64


@dataclass(frozen=True)
class Tracking:
    """What is known of connections at one point of the forwarding path."""

    family: Family
    ahead: bool
    """Of conntrack, so that every packet is invalid or untracked."""
    templated: int
    untracked: int
    redirected: int
    """Bits of the mark; 0 where no rule can have set them."""
    redirects: bool
    """Some rule may change a destination."""
    redirects_unseen: bool
    """One may have done so by now without setting `redirected`."""
    translates: bool
    spared: tuple[Match, ...] = ()
    """Some packets that no rule can have made untracked."""

    def cases(self, module: Module) -> Cases:
        states = next((each for each in module[1] if each[0] in _STATE_OPTIONS), None)
        others = [each for each in module[1] if each is not states]
        # With no connection, the kernel looks at the state alone.
        untracked = self._state(states, "untracked") if states else FAILS
        by_state = {State.INVALID: self._state(states, "invalid") if states else FAILS}
        for state in (State.NEW, State.ESTABLISHED, State.RELATED):
            cases = self._state(states, state.name.lower()) if states else HOLDS
            for clause in others:
                cases = conjoin(cases, self._detail(clause, state))
            by_state[state] = by_state[State.INVALID] if self.ahead else cases
        if self.ahead and self.templated:
            return unsettled("the state ahead of conntrack")
        if self.untracked:
            return _over_states(
                {s: self._or_untracked(s, c, untracked) for s, c in by_state.items()}
            )
        tracked = _over_states(by_state)
        if tracked or not untracked:
            return tracked
        # Only an Opaque rule can have made the packet untracked, which leaves its state
        # unknown. The nearest state keeps the rule within reach of such a packet.
        return either((), [{Field.CT_STATE: one_of(State.INVALID)}], "UNTRACKED")

    def _or_untracked(self, state: State, tracked: Cases, untracked: Cases) -> Cases:
        """The planner takes a test of the mark both ways, so open connections are spared it."""
        split = _split(self.untracked, tracked, untracked)
        if state in (State.NEW, State.INVALID) or split == tracked or not self.spared:
            return split
        exposed = (Case(outside(self.spared)),)
        return conjoin((Case(self.spared),), tracked) + conjoin(exposed, split)

    def _state(self, clause: Clause, state: str) -> Cases:
        names, negated = conditions.state_names(clause[1][0]), clause[2]
        yes, no = (FAILS, HOLDS) if negated else (HOLDS, FAILS)
        if state in names:
            return yes
        if state in ("invalid", "untracked"):
            return no
        if "snat" in names and self.translates:
            return unsettled(spell(clause))
        if "dnat" not in names or not self.redirects:
            return no
        if state != "new" or self.redirects_unseen:
            return unsettled(spell(clause))
        return _split(self.redirected, no, yes)

    def _detail(self, clause: Clause, state: State) -> Cases:
        """A new connection's original tuple is the packet's own, unless DNAT has changed it."""
        name, arguments, negated = clause
        doubt = unsettled(spell(clause))
        if state is State.NEW and name == "--ctdir" and not negated:
            return HOLDS if arguments[0].upper() == "ORIGINAL" else FAILS
        settled = state is State.NEW or (state is State.ESTABLISHED and name == "--ctproto")
        if name not in _ORIGINAL or not settled:
            return doubt
        matches, exact = _ORIGINAL[name](Use(arguments, negated, self.family, PORT_PROTOCOLS[0]))
        if not exact:
            return doubt
        cases = merged([Case(matches)])
        if name.endswith("port"):
            portless = {Field.NW_PROTO: complement(Field.NW_PROTO, _WITH_PORTS)}
            cases = either(
                both(matches, [{Field.NW_PROTO: _WITH_PORTS}]), [portless], spell(clause)
            )
        if "dst" not in name:
            return cases
        return doubt if self.redirects_unseen else _split(self.redirected, cases, doubt)


def spared_by(raw: Table, bit: int) -> tuple[Match, ...]:
    """The packets that fit none of its NOTRACK rules, if they are few matches to write."""
    exposed = [
        {field: values for field, values in match.items() if field not in _CHANGING}
        for chain in raw.chains.values()
        for rule in chain
        if rule.action == SetMark(bit, bit)
        for match in rule.matches
    ]
    try:
        spared = outside(exposed) if len(exposed) <= _MAX_EXPOSED else ()
    except TooIntricateError:
        return ()
    return spared if len(spared) <= _MAX_SPARED else ()


def _over_states(by_state: dict[State, Cases]) -> Cases:
    found: list[Case] = []
    for state, cases in by_state.items():
        alike = [other for other in by_state if by_state[other] == cases]
        if len(alike) == len(State):
            return cases
        if state is alike[0]:
            found += conjoin((Case(({Field.CT_STATE: one_of(*alike)},)),), cases)
    return merged(found)


def _split(bit: int, without: Cases, within: Cases) -> Cases:
    if not bit or without == within:
        return without
    clear, raised = ((Case(marked=((value, bit, True),)),) for value in (0, bit))
    return conjoin(clear, without) + conjoin(raised, within)
