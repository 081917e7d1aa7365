"""Runs the serial chain and the plan in one lab, and says where they differ."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nfp_analyzer.match import Packet
from nfp_analyzer.plan import Move, Plan
from sfc_nfp.chain import Chain
from sfc_nfp.lab.ids import Alert
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.compare import Comparison, Difference, Freedom
from sfc_nfp.lab.verify.player import Run, play
from sfc_nfp.lab.verify.scripts import Conversation
from sfc_nfp.lab.verify.traffic import Traffic
from sfc_nfp.switch.status import status

VISITED = "visited"
COUNTERS = {
    Move.MIRROR: "mirrored",
    Move.JOIN: "joined",
    Move.OFFLOAD: "offloaded",
    Move.SKIP: "skipped",
}
"""What `status` calls the packets that took each move."""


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
    """By a switch that has no plug-in to reassemble them. Their conversations are left out."""
    unrepeatable: int
    """Conversations on which the serial chain differs from itself, as under a rate limit."""

    @property
    def differences(self) -> int:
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
        for function in plan.policy.functions:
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
    packets: Sequence[Packet] | None = None,
    seed: int = 1,
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """`chain` is a variant of the lab's. `packets` take the place of the generated traffic."""
    chain = chain or lab.chain
    policy = chain.policy
    serial_chain = lab.variant(
        moves=(), only=[each.name for each in policy.functions], speculate=False
    )
    traffic = Traffic(policy, lab.endpoints, lab.options.mtu, seed)
    conversations = traffic.generated() if packets is None else traffic.given(packets)
    freedom = Freedom(policy)

    def through(variant: Chain, name: str) -> Outcome:
        progress(f"playing {len(conversations)} conversations through {name}")
        return _outcome(lab, variant, conversations)

    planned = through(chain, "the plan")
    fragments_dropped = planned.total("fragments_dropped")
    if fragments_dropped and not planned.plan.host.plugin:
        conversations = [each for each in conversations if not each.has_fragments]
        planned = through(chain, "the plan, without fragments")
    else:
        fragments_dropped = 0
    serial = through(serial_chain, "the serial chain")
    first = second = Comparison(serial.run, planned.run, freedom)
    if first.differences or first.missing_alerts or (first.extra_alerts and not policy.speculate):
        again = through(serial_chain, "the serial chain again, to see that it repeats itself")
        second = Comparison(again.run, planned.run, freedom)
    confirmed = {each.conversation for each in second.differences}
    return Report(
        conversations,
        serial,
        planned,
        [each for each in first.differences if each.conversation in confirmed],
        list((first.missing_alerts & second.missing_alerts).elements()),
        list((first.extra_alerts & second.extra_alerts).elements()),
        fragments_dropped,
        len({each.conversation for each in first.differences} - confirmed),
    )


def _outcome(lab: Lab, chain: Chain, conversations: Sequence[Conversation]) -> Outcome:
    plan = lab.apply(chain).plan
    lab.reset()
    run = play(lab, conversations)
    (state,) = status(lab.switch, chain.policy.name)
    return Outcome(plan, run, {each["name"]: each["packets"] for each in state["functions"]})
