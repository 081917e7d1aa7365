"""One rule file as a whole OpenFlow program: in on port 1, accepted out on 2, undecided out on 3.

Replies come in on port 2 and go out on port 1. It gives verdicts and translations, and leaves out
what needs a real function beside it: logs, answers, routing.
"""

from nfp_analyzer import traffic
from nfp_analyzer.behaviour import Behaviour
from nfp_analyzer.effects import inspects, tracks
from nfp_analyzer.errors import Origin
from nfp_analyzer.fields import Direction
from nfp_analyzer.flatten import flatten
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.notation import joined
from nfp_analyzer.plan import Hop, Offload
from sfc_nfp.openflow import rules, verdicts
from sfc_nfp.openflow.pipeline import HOP, MARK, SHARED, Table, cookie
from sfc_nfp.openflow.program import Flow, Pair, Port
from sfc_nfp.openflow.site import Site

_PORTS = Pair(Port(1), Port(2))
_UNDECIDED = "output:3"


def program(behaviour: Behaviour) -> list[Flow]:
    flattened = (flatten(table, verdicts_only=True) for table in behaviour.tables)
    tables = tuple(flat for flat in flattened if flat.entries)
    stateful = bool(tables) and tracks(behaviour) and not inspects(behaviour)
    offload = Offload(tables, behaviour.families, stateful)
    function = Function("", Origin(""), behaviour.kind, Mode.BRIDGED, behaviour.role)
    flows = [Flow(Table.PORTS, 0, "", "", cookie(SHARED))]
    for direction in Direction:
        site = Site(Hop(function, direction, "", None, offload=offload), SHARED, 0, _PORTS)
        _hop(site)
        flows += site.flows
    return list(dict.fromkeys(flows))


def _hop(site: Site) -> None:
    direction, stateful = site.hop.direction, site.offload.stateful
    entering = f"in_port={_PORTS.entering(direction).number}"
    site.add_keyless(Table.PORTS, 100, entering, HOP.set(site.id), Table.GATE.go)
    if site.offload.tables:
        site.add(Table.GATE, 20, site.spelled(traffic.FRAGMENTS), _UNDECIDED)
    site.add(
        Table.GATE, 10, site.spelled([{}]), verdicts.track(site) if stateful else Table.FIRST.go
    )
    site.add(Table.GATE, 0, "", _UNDECIDED)
    verdicts.write_first(site)
    if stateful:
        site.add(Table.TRACKED, 50, joined("ct_state=+new", MARK.has(0)), Table.FIRST.go)
        verdicts.write_later(site, "", undecided=_UNDECIDED)
    if direction is Direction.FORWARD:
        rules.write(site)
    site.add(Table.VISIT, 0, "", _UNDECIDED)
    site.add(Table.ONWARD, 0, "", f"output:{_PORTS.leaving(direction).number}")
