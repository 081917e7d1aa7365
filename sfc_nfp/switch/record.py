"""What the switch's database remembers of each chain, in its bridge's `external_ids`."""

import base64
import hashlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nfp_analyzer.fields import Direction, Field
from nfp_analyzer.match import Match
from nfp_analyzer.plan import Claim
from sfc_nfp.openflow.pipeline import START
from sfc_nfp.openflow.program import Zone
from sfc_nfp.switch.client import SwitchError

FORMAT = 1
KEY_PREFIX = "sfc-nfp-chain-"
LEFTOVER_PREFIX = "sfc-nfp-updating-"


@dataclass(frozen=True, slots=True)
class InstanceRecord:
    id: int
    ports: tuple[str, ...]
    """By direction. A tap has the same one twice."""
    weight: int
    standby: bool

    @property
    def name(self) -> str:
        return self.ports[0]


@dataclass(frozen=True, slots=True)
class FunctionRecord:
    slot: int
    instances: tuple[InstanceRecord, ...]
    moves: tuple[str, ...]
    files: tuple[str, ...]
    """Of the offloaded rules, as their flows' cookies number them."""
    log: str | None
    sides: str
    """A digest of its interfaces."""
    questions: tuple[str, str]
    """What a probe asks each of its sides."""
    carried: bool
    """The switch runs its rules."""
    draining: bool
    """It does so only for the connections that it already has."""
    leased: bool
    """It does so only while the rules are fresh."""
    bypass: bool
    outputs: tuple[str, ...] = ()
    """The ports of the further outputs of all its instances."""

    @property
    def ports(self) -> tuple[str, ...]:
        """Of all its instances."""
        return tuple(port for each in self.instances for port in each.ports) + self.outputs

    def same_wiring(self, other: FunctionRecord) -> bool:
        """Whether what the switch has learned of the one holds for the other."""
        ours, theirs = ({each.ports for each in one.instances} for one in (self, other))
        return self.sides == other.sides and (ours == theirs or not ours.isdisjoint(theirs))


@dataclass(frozen=True, slots=True)
class AppRecord:
    base: int
    gate_count: int
    parameters: str


@dataclass(frozen=True, slots=True)
class EndRecord:
    port: str
    direction: Direction
    far_port: str | None
    claim: Claim
    routed: bool
    start: int = START


@dataclass(frozen=True, slots=True)
class Record:
    name: str
    id: int
    ports: tuple[str, ...]
    claims: tuple[Claim, ...]
    """Like `ports`, by direction."""
    routed: bool
    resolution: tuple[tuple[str, ...], ...]
    """By direction, the ARP and neighbour discovery meant for the nearest router."""
    functions: Mapping[str, FunctionRecord]
    """In chain order."""
    copying: str
    """A digest of which packets that leave the functions are copies."""
    zones: tuple[Zone, ...]
    groups: tuple[int, ...]
    apps: Mapping[str, AppRecord]
    numbers: Mapping[str, int]
    """The OpenFlow number that each of its ports had."""
    flows: str
    """A digest of its flows."""
    source: str = field(default="", compare=False)
    """`Chain.digest` of what was applied."""
    demand: str = ""
    """Its service rates, for the advice in `status`."""
    meters: Mapping[int, str] = field(default_factory=dict)
    clusters: Mapping[str, str] = field(default_factory=dict)
    """A digest of the setup that it gives each."""
    restored: bool = field(default=False, compare=False)
    """It once lost its flows or an end, and with them a count of the packets that had entered."""
    ends: tuple[EndRecord, ...] = ()
    """This and the rest are a graph's. The forward ones come first."""
    edges: tuple[str, ...] = ()
    """What each is called, as its flows' cookies number them. Empty for one inside a run."""
    accounts: str = ""
    """For `status`, whose packets a merged graph counts at each function."""
    stations: Mapping[str, int] = field(default_factory=dict)
    wiring: str = ""
    """A digest of where its packets go."""
    rerouted: float = field(default=0.0, compare=False)
    """When an update last changed which functions lie ahead of another, or behind it."""

    @property
    def entries(self) -> tuple[EndRecord, ...]:
        """Its ends, whether it is a chain or a graph."""
        return self.ends or tuple(
            EndRecord(self.ports[way], way, self.ports[way.opposite], self.claims[way], self.routed)
            for way in Direction
        )

    def same_as(self, other: Record | None) -> bool:
        """Unlike `==`, this minds the order of the functions."""
        return other is not None and self == other and [*self.functions] == [*other.functions]

    def encode(self) -> str:
        stored = {"format": FORMAT, **_members(self)}
        stored |= {"claims": _packed(self.claims), "ends": self.ends and _packed(self.ends)}
        return json.dumps(stored, separators=(",", ":"), default=_members)


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _packed(records: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(records, default=_members).encode())).decode()


def _unpacked(text: str | None) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text))) if text else ()


def _members(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}


@dataclass(frozen=True, slots=True)
class Holdings:
    """Conntrack zones, blocks of gates as (base, length), meters, groups and functions' slots."""

    zones: frozenset[int] = frozenset()
    blocks: frozenset[tuple[int, int]] = frozenset()
    meters: frozenset[int] = frozenset()
    groups: frozenset[int] = frozenset()
    slots: frozenset[int] = frozenset()

    @staticmethod
    def of(record: Record) -> Holdings:
        return Holdings(
            frozenset(zone.number for zone in record.zones),
            frozenset((app.base, app.gate_count) for app in record.apps.values()),
            frozenset(record.meters),
            frozenset(record.groups),
            frozenset(function.slot for function in record.functions.values()),
        )

    def __or__(self, other: Holdings) -> Holdings:
        return Holdings(*(held | getattr(other, name) for name, held in _members(self).items()))

    def encode(self) -> str:
        return json.dumps({name: sorted(held) for name, held in _members(self).items()})

    @staticmethod
    def decode(key: str, text: str) -> Holdings:
        try:
            stored = json.loads(text)
            blocks = frozenset((base, length) for base, length in stored["blocks"])
            later = (frozenset(stored.get(name, ())) for name in ("meters", "groups", "slots"))
            return Holdings(frozenset(stored["zones"]), blocks, *later)
        except (ValueError, KeyError, TypeError) as error:
            raise SwitchError(f"external_ids:{key} is damaged: {error}") from error


def _matches(stored: list[dict[str, list[list[int]]]]) -> tuple[Match, ...]:
    return tuple(
        {Field(name): tuple((low, high) for low, high in values) for name, values in each.items()}
        for each in stored
    )


def _claim(stored: Mapping[str, Any]) -> Claim:
    return Claim(_matches(stored["own"]), _matches(stored["related"]))


def _end(stored: Mapping[str, Any]) -> EndRecord:
    typed = {"direction": Direction(stored["direction"]), "claim": _claim(stored["claim"])}
    return EndRecord(**{**stored, **typed})


def decode(key: str, text: str) -> Record:
    try:
        stored: dict[str, Any] = json.loads(text)
        if stored["format"] != FORMAT:
            raise SwitchError(f"external_ids:{key} was written by a newer sfc-nfp")
        return Record(
            stored["name"],
            stored["id"],
            tuple(stored["ports"]),
            tuple(map(_claim, _unpacked(stored["claims"]))),
            stored["routed"],
            tuple(map(tuple, stored["resolution"])),
            {
                name: FunctionRecord(
                    each["slot"],
                    tuple(
                        InstanceRecord(**{**one, "ports": tuple(one["ports"])})
                        for one in each["instances"]
                    ),
                    tuple(each["moves"]),
                    tuple(each["files"]),
                    each["log"],
                    each["sides"],
                    (each["questions"][0], each["questions"][1]),
                    each["carried"],
                    each["draining"],
                    each["leased"],
                    each["bypass"],
                    tuple(each.get("outputs", ())),
                )
                for name, each in stored["functions"].items()
            },
            stored["copying"],
            tuple(Zone(**each) for each in stored["zones"]),
            tuple(stored["groups"]),
            {name: AppRecord(**each) for name, each in stored["apps"].items()},
            stored["numbers"],
            stored["flows"],
            stored["source"],
            stored["demand"],
            {int(number): meter for number, meter in stored.get("meters", {}).items()},
            stored.get("clusters", {}),
            restored=stored.get("restored", False),
            ends=tuple(map(_end, _unpacked(stored.get("ends")))),
            edges=tuple(stored.get("edges", ())),
            accounts=stored.get("accounts", ""),
            stations=stored.get("stations", {}),
            wiring=stored.get("wiring", ""),
            rerouted=stored.get("rerouted", 0.0),
        )
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise SwitchError(f"external_ids:{key} is damaged: {error}") from error
