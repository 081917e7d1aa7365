"""`bench throughput`: loss-free packet rates, by packet size, connections and chain length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from sfc_nfp.lab import netfilter
from sfc_nfp.lab.bench import signatures, ways, workloads
from sfc_nfp.lab.bench.replay import Replay
from sfc_nfp.lab.bench.rig import HOST, Progress
from sfc_nfp.lab.bench.samples import Result, in_turn, machine
from sfc_nfp.lab.bench.timing import timing_lab
from sfc_nfp.lab.bench.ways import AUTHORITATIVE, BARE, SERIAL
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import lifetime, scratch_folder

ROUNDS = 3
TRACKING = "bare connection tracking"
_SMALL, _IMIX, _LARGE = (64,), (64, 594, 64, 64, 594, 64, 1518, 64, 594, 64, 64, 594), (1518,)
_SIZE_NAMES = {_SMALL: "64 bytes", _IMIX: "IMIX", _LARGE: "1,500 bytes"}
_PAIR = "nat", "fw"
_DEFAULT_ODDS = 100


class Test(NamedTuple):
    figure: str
    functions: tuple[str, ...] = _PAIR
    sizes: tuple[int, ...] = _SMALL
    connections: int = 1000
    ways: tuple[str, ...] = (SERIAL, AUTHORITATIVE)
    exact_matches: bool = False
    """That cache is on by default. It slows every way down once it outgrows the processor's."""

    @property
    def title(self) -> str:
        chain = " → ".join(self.functions)
        cache = ", exact-match cache" * self.exact_matches
        return f"{chain}, {_SIZE_NAMES[self.sizes]}, connections: {self.connections:,}{cache}"


TESTS = (
    Test("gain_64_bytes"),
    Test("gain_imix", sizes=_IMIX),
    Test("gain_1500_bytes", sizes=_LARGE),
    Test("gain_1_connection", connections=1),
    Test("gain_100000_connections", connections=100_000),
    Test("gain_exact_matches", exact_matches=True),
    Test("gain_3_functions", (*_PAIR, "ids")),
    Test("gain_4_functions", ("nat", "acl1", "fw1", "fw")),
    Test("gain_5_functions", ("nat", "acl1", "fw1", "acl2", "fw")),
    Test("gain_6_functions", ("nat", "acl1", "fw1", "acl2", "fw2", "fw")),
    Test("forwarding_share", ("large",), ways=(BARE, TRACKING, AUTHORITATIVE)),
    Test("share_exact_matches", ("large",), ways=(TRACKING, AUTHORITATIVE), exact_matches=True),
)


def run(rounds: int, seed: int, progress: Progress, tests: Sequence[Test] = TESTS) -> Result:
    result = Result("throughput", rounds, seed)
    with lifetime() as stack:
        folder = stack.enter_context(scratch_folder())
        used = {name for test in tests for name in test.functions}
        chain = signatures.add_rules(workloads.assortment(folder, seed, used), folder)
        lab = stack.enter_context(timing_lab(chain, progress))
        result.machine = machine(lab)
        replay = Replay(lab, folder)
        for test in tests:
            _measure(lab, replay, test, result, progress)
            result.figures[test.figure] = result.ratio(
                test.title, "per_second", AUTHORITATIVE, test.ways[-2]
            )
        lab.check()
    if gains := [result.figures[each.figure] for each in tests if each.functions == _PAIR]:
        result.figures["throughput_gain"] = min(gains)
    if shares := [share for series in result.series.values() for share in series.shares()]:
        result.figures["ids_coverage"] = min(shares)
    for (title, way), series in result.series.items():
        if series.median("lost"):
            result.notes.append(f"{title}, {way}: every rate that was tried lost packets.")
    return result


def _measure(lab: Lab, replay: Replay, test: Test, result: Result, progress: Progress) -> None:
    names = test.functions
    chains = {
        BARE: ways.bare(lab),
        TRACKING: ways.bare(lab),
        SERIAL: lab.variant(only=names, moves=()),
        AUTHORITATIVE: lab.variant(only=names, authoritative=set(names) - {"ids"}),
    }
    odds = _DEFAULT_ODDS * test.exact_matches
    lab.switch.vsctl("set", "Open_vSwitch", ".", f"other_config:emc-insert-inv-prob={odds}")
    lab.apply(chains[SERIAL], host=HOST)
    nat = lab.functions["nat"].function.sides.egress[0].addresses[0].ip if "nat" in names else None
    replay.load(test.sizes, test.connections, nat)
    for number in range(result.rounds):
        for way in in_turn(dict.fromkeys(test.ways), number):
            progress(f"{test.title}: round {number + 1} of {result.rounds}, {way}")
            lab.apply(chains[way], host=HOST)
            with _tracking(lab, replay) if way == TRACKING else nullcontext():
                result.record(test.title, way, replay.loss_free(watched="ids" in names))
            lab.switch.appctl("dpctl/flush-conntrack")
            for name in names:
                netfilter.forget_connections(lab.functions[name].namespace)


@contextmanager
def _tracking(lab: Lab, replay: Replay) -> Iterator[None]:
    """The least that a stateful filter can do: one lookup, and no change to the packet."""
    client, server = replay.ports
    flows = [
        "table=0,priority=65535,ip,actions=ct(zone=1,table=250)",
        f"table=250,ip,in_port={client},ct_state=+new-est,actions=ct(commit,zone=1),{server}",
        f"table=250,in_port={client},ct_state=+est-new,actions={server}",
        f"table=250,in_port={server},ct_state=+est-new,actions={client}",
    ]
    lab.switch.bundle(f"flow add cookie=1,{each}" for each in flows)
    yield
    lab.switch.bundle(["flow delete cookie=1/-1"])
