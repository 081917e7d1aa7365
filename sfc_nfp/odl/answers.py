"""What the planner says of a stored chain, in the JSON of the YANG model. Confine these calls."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from nfp_analyzer import planner
from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.plan import Host
from nfp_analyzer.trace import trace as follow
from sfc_nfp.chain import Chain
from sfc_nfp.cli.plan import document as plan_document
from sfc_nfp.cli.trace import document as trace_document
from sfc_nfp.hosts import parts
from sfc_nfp.odl import model
from sfc_nfp.remote.bundle import ROOT
from sfc_nfp.sizing import demand, needs
from sfc_nfp.switch import allocate

SECONDS, MEMORY_MIB = 60, 2048

_PLACE = ("function", "file", "line")
_MOVED = ("mirrored", "offloaded", "shortcut", "skipped")


def check(text: str) -> model.Data:
    """It is planned too, so that no supervisor gets a chain that passes the limits."""
    given = json.loads(text)
    chain = model.load(given)
    if chain.placement and sorted(given.get("switches", ())) != model.hosts(chain.placement):
        raise InputError(f"with this placement, `switches` is {model.hosts(chain.placement)}")
    for part in parts.split(chain).values() if chain.placement else [chain]:
        allocate.wiring(part)
        planner.plan(part.policy, Host(), explain=False)
    return {}


def plan(text: str, host: Host, switch: str | None = None) -> model.Data:
    chain = model.load(json.loads(text), switch)
    found: Mapping[str, Any] = plan_document(planner.plan(chain.policy, host))
    classes = [
        only(each, "match", "except", "direction", *_MOVED)
        | {
            "stages": [{"functions": stage} for stage in each["stages"]],
            "reasons": [only(reason, *_PLACE, "move", "text") for reason in each["reasons"]],
        }
        for each in found["classes"]
    ]
    shown = only(found, "order", "gives_up") | {
        "dependencies": [
            only(each, "first", "second", "hazards", "fields") for each in found["dependencies"]
        ],
        "classes": classes,
        "findings": [
            only(each, "kind", *_PLACE, "message", "rule", "packet") for each in found["findings"]
        ],
    }
    return {"plan": shown, "sizing": _sizing(chain)}


def plans(asked: Sequence[tuple[str, Host]], switch: str) -> list[model.Data]:
    return [plan(text, host, switch) for text, host in asked]


def trace(text: str, packet: str, idle: bool) -> model.Data:
    if not packet:
        raise InputError("give a packet, such as tcp,nw_dst=10.1.0.5,tp_dst=80")
    chain = model.load(json.loads(text))
    ports = (chain.ports.ingress, chain.ports.egress) if chain.ports else ()
    parsed = parse_packet(packet, Origin("packet"), ports)
    found = trace_document(parsed, follow(chain.policy, parsed, idle=idle))
    return {
        "verdict": str(found["verdict"]),
        "changes": pairs(found["changes"]),
        "steps": [only(s, *_PLACE, "table", "text", "action", "sure") for s in found["steps"]],
    }


def only(mapping: Mapping[str, Any], *keys: str) -> model.Data:
    """As YANG has them: with no null and no repeat in a list. Files are named as uploaded."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(dict.fromkeys(map(plain, value)))
        return value.replace(f"{ROOT}/", "") if isinstance(value, str) else value

    return {key: plain(mapping[key]) for key in keys if mapping.get(key) is not None}


def pairs(mapping: Mapping[str, Any]) -> list[model.Data]:
    return [{"name": name, "value": str(value)} for name, value in mapping.items()]


def _sizing(chain: Chain) -> list[model.Data]:
    rate = chain.arrival_rate
    return [
        only({"name": each.name, "shortfall": need.shortfall()}, "name", "shortfall")
        | {"workers": state.servers, "utilisation": f"{state.utilisation:.6f}"}
        for each in (demand.of(chain).stations if rate else ())
        for need in [needs.need(each, needs.load_of(each, rate or 0), needs.Targets())]
        for state in [need.sizing.state]
    ]
