"""A stateful filter: each side may open some connections, and all else must belong to one.

Its rules are offloaded like a firewall's. The flows here stand in for the real function, and judge
what the offload would have left to it: pings, other protocols, tagged frames and strays.
"""

from typing import TYPE_CHECKING

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Accept, Behaviour, Drop, Rule
from nfp_analyzer.behaviour import Table as RuleTable
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import FIVE_TUPLE, HEADER, Direction, Family, Field, Protocol, State
from nfp_analyzer.footprint import Footprint
from nfp_analyzer.function import Function
from nfp_analyzer.match import Match, both, complement, one_of
from nfp_analyzer.notation import spell_matches
from nfp_analyzer.plan import Policy
from sfc_nfp.chainfile.document import Value
from sfc_nfp.chainfile.traffic import read_matches
from sfc_nfp.kinds import Params, Spec
from sfc_nfp.openflow import nat, rules
from sfc_nfp.openflow.pipeline import STATE, VERDICT, Counter, Mark, Table, Verdict

if TYPE_CHECKING:
    from sfc_nfp.openflow.place import Place

KEYS = ("forward", "reverse")

_OPENS_BY = FIVE_TUPLE | {Field.FAMILY, Field.VLAN, Field.ICMP_TYPE, Field.ICMP_CODE}
_SCTP = ({Field.NW_PROTO: one_of(Protocol.SCTP)},)
_TRACKED, _JUDGED = Table.KIND_1, Table.KIND_2
_NEIGHBOURLY = traffic.ADDRESS_RESOLUTION + both(
    traffic.LINK_NOTICES, [{Field.NW_TTL: one_of(1, 255)}]
)
"""With these hop limits, hosts take them only from their own link."""


def read(params: Params) -> Spec:
    origin = params.origin
    syn = traffic.OPENING[0]
    stray = {**syn, Field.TCP_FLAGS: complement(Field.TCP_FLAGS, syn[Field.TCP_FLAGS])}
    known = {Field.CT_STATE: one_of(State.ESTABLISHED, State.RELATED)}
    listed = [
        Rule(origin, "it belongs to a connection", (known,), Accept()),
        Rule(origin, "neighbour discovery", _NEIGHBOURLY, Accept()),
        Rule(origin, "it is invalid", ({Field.CT_STATE: one_of(State.INVALID)}, stray), Drop()),
    ]
    if "forward" not in params.keys:
        everything = ({Field.DIRECTION: one_of(Direction.FORWARD)},)
        listed.append(Rule(origin, "forward: any connection", everything, Accept()))
    for direction, key in zip(Direction, KEYS, strict=True):
        for item in params.keys[key].items() if key in params.keys else ():
            matches = both(_openers(item), [{Field.DIRECTION: one_of(direction)}])
            listed.append(Rule(item.origin, f"{key}: {item.text()}", matches, Accept()))
    policy = Rule(origin, "it may not open a connection", ({},), Drop())
    table = RuleTable("filter", None, "", {"": tuple(listed)}, policy)
    return Spec(
        "lets through the connections that each side may open",
        Footprint(HEADER, drops=True, stateful=True, answers=True),
        settings=(),
        recirculations=1,
        role="firewall",
        behaviour=Behaviour("conntrack", "firewall", len(listed), frozenset(Family), (table,)),
        offloaded=True,
    )


def check(function: Function, policy: Policy) -> None:
    if not policy.symmetric:
        cause = f"{function.name} must see replies, so the chain must be `symmetric`"
        raise InputError(cause, function.origin)


def _openers(value: Value) -> tuple[Match, ...]:
    matches = read_matches(value)
    for field in {field for match in matches for field in match} - _OPENS_BY:
        raise value.error(f"a connection is not known by {field}")
    if both((each for each in matches if Field.TP_SRC in each or Field.TP_DST in each), _SCTP):
        # Before 3.2 Open vSwitch reads no SCTP ports, so one association would open them all.
        raise value.error("an SCTP connection is known by its addresses alone, and not by ports")
    return matches


def write(place: Place, _settings: object) -> None:
    site = place.site
    site.add(Table.KIND, 40, ["arp", *spell_matches(_NEIGHBOURLY)], place.onward)
    # Those that reassembly could vouch for have gone on already.
    site.add(Table.KIND, 30, spell_matches(traffic.FRAGMENTS), count=Counter.FRAGMENTS_DROPPED)
    site.add(Table.KIND, 27, f"ct_state=+trk,ct_zone={site.zone}", _TRACKED.go)
    track = site.ct(then=_TRACKED)
    site.add(Table.KIND, 25, spell_matches(traffic.TRACKABLE), track)
    site.add(Table.KIND, 20, ["tcp", "tcp6"], count=Counter.DENIED)
    site.add(Table.KIND, 10, site.with_ip(), track)
    site.add(Table.KIND, 1, "", count=Counter.DENIED)

    known = ["ct_state=+est-inv", "ct_state=+rel-inv"]
    site.add(_TRACKED, 20, known, "ct_clear", place.onward, count=Counter.OFFLOADED)
    judge = (
        VERDICT.set(Verdict.ACCEPT),
        STATE.set(State.NEW),
        rules.run(site, early=False, first=True),
    )
    site.add(_TRACKED, 10, "ct_state=+new-inv", *judge, _JUDGED.go)
    opens = nat.commit(site, Mark.FUNCTION), "ct_clear", place.onward
    site.add(
        _JUDGED, 10, site.with_ip(VERDICT.has(Verdict.ACCEPT)), *opens, count=Counter.OFFLOADED
    )
    for table in (_TRACKED, _JUDGED):
        site.add(table, 0, "", count=Counter.DENIED)
