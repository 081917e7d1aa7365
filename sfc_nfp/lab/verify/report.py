"""Runs the serial chain and the plan in one lab, and says where they differ."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nfp_analyzer.behaviour import Drop
from nfp_analyzer.fields import Family
from nfp_analyzer.match import Packet
from nfp_analyzer.plan import Move, Plan, Policy
from sfc_nfp.chain import Chain, Instance
from sfc_nfp.lab.ids import Alert
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.compare import Comparison, Difference, Freedom
from sfc_nfp.lab.verify.packets import Header
from sfc_nfp.lab.verify.player import Run, play
from sfc_nfp.lab.verify.scripts import Conversation
from sfc_nfp.lab.verify.traffic import Traffic
from sfc_nfp.switch.status import status

VISITED = "visited"
COUNTERS = {
    Move.MIRROR: "mirrored",
    Move.JOIN: "joined",
    Move.OFFLOAD: "offloaded",
    Move.SHORTCUT: "shortcut",
    Move.SKIP: "skipped",
}
"""What `status` calls the packets that took each move."""
_UNREACHABLE = {Family.IPV4: 3, Family.IPV6: 1}


class Outcome(NamedTuple):
    plan: Plan
    run: Run
    counters: Mapping[str, Mapping[str, int]]
    """The switch's, by function."""

    def total(self, counter: str) -> int:
        return sum(each[counter] for each in self.counters.values())


@dataclass(frozen=True, slots=True)
class Report:
    conversations: Sequence[Conversation]
    serial: Outcome
    planned: Outcome
    packet_differences: Sequence[Difference]
    missing_alerts: Sequence[Alert]
    extra_alerts: Sequence[Alert]
    fragments_dropped: int
    """By a switch that has no plug-in to reassemble them. They are not differences."""
    unrepeatable: int
    """Conversations and alerts in which the serial chain differs from itself."""

    @property
    def reordered(self) -> bool:
        """Then an IDS sees other packets by design, and its alerts are listed but not counted."""
        plan = self.planned.plan
        return plan.policy.functions != plan.written.functions

    @property
    def differences(self) -> int:
        if self.reordered:
            return len(self.packet_differences)
        extra = 0 if self.planned.plan.policy.speculate else len(self.extra_alerts)
        return len(self.packet_differences) + len(self.missing_alerts) + extra

    @property
    def moves(self) -> dict[Move, int]:
        """A packet counts once for each function at which it took the move."""
        return {move: self.planned.total(counter) for move, counter in COUNTERS.items()}

    def title(self, difference: Difference) -> str:
        number = difference.conversation
        return self.conversations[number - 1].title if number else "no conversation"

    def blind_spots(self) -> Iterator[str]:
        """What the traffic failed to put to the test."""
        if not self.serial.run.delivered:
            yield "the serial chain delivered none of the packets"
        plan = self.planned.plan
        for function in (each for each in plan.policy.functions if not each.native):
            if function.kind == "snort" and all(
                alert.function != function.name for alert in self.serial.run.alerts
            ):
                yield f"no packet made {function.name} alert"
            for move, counter in COUNTERS.items():
                is_planned = any(function.name in each.moved(move) for each in plan.classes)
                if is_planned and not self.planned.counters[function.name][counter]:
                    yield f"no packet was {counter} at {function.name}"


def verify(
    lab: Lab,
    chain: Chain | None = None,
    *,
    reference: Lab | None = None,
    packets: Sequence[Packet] | None = None,
    seed: int = 1,
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """`chain` is a variant of the lab's. `packets` take the place of the generated traffic.

    `reference` is another lab of the same chain, in which the serial chain runs.
    """
    chain = chain or lab.chain
    policy = chain.policy
    serial_chain = _unsteered(
        lab.variant(moves=(), only=[each.name for each in policy.functions], speculate=False)
    )
    traffic = Traffic(policy, lab.endpoints, lab.options.mtu, seed)
    conversations = traffic.generated() if packets is None else traffic.given(packets)
    freedom = Freedom(policy)

    def through(variant: Chain, name: str, played: Sequence[Conversation]) -> Outcome:
        progress(f"playing {len(played)} conversations through {name}")
        return _outcome(
            reference if reference and variant is serial_chain else lab, variant, played
        )

    serial = through(serial_chain, "the serial chain", conversations)
    planned = through(chain, "the plan", conversations)
    fragments_dropped = 0 if planned.plan.host.plugin else planned.total("fragments_dropped")
    lost = {
        n for n, each in enumerate(conversations, 1) if fragments_dropped and each.has_fragments
    }
    first = second = Comparison(serial.run, planned.run, freedom, may_be_lost=lost)
    missing, extra = first.missing_alerts, first.extra_alerts
    if lost and missing:
        # An alert does not say which packet raised it.
        whole = [each for each in conversations if not each.has_fragments]
        before = through(serial_chain, "the serial chain, without fragments", whole)
        after = through(chain, "the plan, without fragments", whole)
        missing = Comparison(before.run, after.run, freedom).missing_alerts
    if first.differences or missing or (extra and not policy.speculate):
        again = through(serial_chain, "the serial chain again, as a control", conversations)
        second = Comparison(again.run, planned.run, freedom, may_be_lost=lost)
    confirmed = {each.conversation for each in unrationed(second.differences, policy)}
    return Report(
        conversations,
        serial,
        planned,
        [each for each in first.differences if each.conversation in confirmed],
        list((missing & second.missing_alerts).elements()),
        list((extra & second.extra_alerts).elements()),
        fragments_dropped,
        len({each.conversation for each in first.differences} - confirmed)
        + (missing - second.missing_alerts).total()
        + (extra - second.extra_alerts).total(),
    )


def _unsteered(chain: Chain) -> Chain:
    """With each function's first instance alone, so that it shares no fault of the steering."""
    functions = tuple(
        replace(each, instances=min(each.instances, 1)) for each in chain.policy.functions
    )
    deployments = {
        name: replace(each, instances=tuple(Instance(first.ports) for first in each.instances[:1]))
        for name, each in chain.deployments.items()
    }
    policy = replace(chain.policy, functions=functions)
    return replace(chain, policy=policy, deployments=deployments)


def unrationed(differences: Iterable[Difference], policy: Policy) -> Iterator[Difference]:
    """Without the answers of a function that rejects at a limited rate, which go by the clock."""
    rationing = {
        address.ip
        for function in policy.functions
        for rule in (function.behaviour.rules() if function.behaviour else ())
        if rule.action == Drop(answers=True) and any("limit" in each for each in rule.unknown)
        for address in function.sides.addresses
    }
    for each in differences:
        alone = [arrival for arrival in (each.serial, each.planned) if arrival]
        if rationing and len(alone) == 1 and not alone[0].fault:
            header = Header(alone[0].data)
            if header.source in rationing and header.icmp_type == _UNREACHABLE[header.family]:
                continue
        yield each


def _outcome(lab: Lab, chain: Chain, conversations: Sequence[Conversation]) -> Outcome:
    plan = lab.apply(chain).plan
    lab.reset()
    run = play(lab, conversations)
    states = (state for each in lab.vswitches for state in status(each.switch, chain.policy.name))
    counters = {f["name"]: dict(f["packets"]) for state in states for f in state["functions"]}
    for each in counters.values():
        # The switch judged those that it dropped too.
        each[COUNTERS[Move.OFFLOAD]] += each["denied"]
    return Outcome(plan, run, counters)
