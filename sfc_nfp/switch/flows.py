"""What a bridge's flow tables hold, and how that differs from a program."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sfc_nfp.openflow import pipeline
from sfc_nfp.openflow.pipeline import Counter, Table
from sfc_nfp.openflow.program import Flow
from sfc_nfp.switch.client import Switch, SwitchError

_COOKIE = re.compile(r"cookie=(0x\w+)")
_TABLE = re.compile(r"table=(\d+)[ ,]")
_STATISTICS = re.compile(r" (?:duration|n_packets|n_bytes|idle_age|hard_age)=[\d.]+s?,")
_is_rule = re.compile(rf" ?cookie=\w+, ?table={Table.RULES.value},").match
_FEW_CHAINS = 4


@dataclass(frozen=True, slots=True)
class Difference:
    """Flows, as the switch spells them. Those that stay keep their counters."""

    added: Sequence[str] = ()
    removed: Sequence[str] = ()
    programmed: bool = False
    """The switch had flows of this chain."""
    cleared: Sequence[str] = ()
    """Matches of flows that all go, and that `removed` does not list."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.cleared)

    def then(self, later: Difference) -> Difference:
        """The two, one after the other, as one."""

        def net(first: Sequence[str], undone: Sequence[str]) -> list[str]:
            gone = set(undone)
            return [flow for flow in first if flow not in gone]

        return Difference(
            net(self.added, later.removed) + net(later.added, self.removed),
            net(self.removed, later.added) + net(later.removed, self.added),
            self.programmed,
            [*self.cleared, *later.cleared],
        )

    def commands(self, spared: Collection[str] = ()) -> list[str]:
        """For a bundle. A flow that only changes its actions goes on counting."""
        replaced = {_identity(flow) for flow in self.added} if self.removed else set()
        going = (f for f in self.removed if f not in spared and _identity(f) not in replaced)
        return [
            *(f"flow delete {match}" for match in self.cleared),
            *map(deletion, going),
            *(f"flow add {flow}" for flow in self.added),
        ]


def _identity(flow: str) -> str:
    return flow.partition(" actions=")[0]


def key(flow: str) -> str:
    """Its table, priority and match."""
    return flow.partition(" cookie=")[0]


def deletion(flow: str) -> str:
    return f"flow delete_strict {key(flow)}"


def _owner(flow: str) -> tuple[int, int]:
    """Its chain and slot."""
    found = _COOKIE.search(flow)
    return _read_owner(found[1] if found else "0")


@lru_cache(maxsize=256)
def _read_owner(cookie: str) -> tuple[int, int]:
    return pipeline.read_cookie(int(cookie, 16))[:2]


def place(flow: str) -> tuple[int, int]:
    """Its table and slot."""
    table = _TABLE.search(flow.partition("actions=")[0])
    return int(table[1]) if table else Table.PORTS, _owner(flow)[1]


def differences(switch: Switch, programs: Mapping[int, Iterable[Flow]]) -> dict[int, Difference]:
    """By chain id, like the programs."""
    few = len(programs) <= _FEW_CHAINS
    cookies = map(pipeline.written_cookies, programs if few else [None])
    present = _by_chain(flow for each in cookies for flow in _dump(switch, each))
    wanted = {chain: list(map(str, flows)) for chain, flows in programs.items()}
    known = [chain for chain in wanted if chain in present]
    cleared = defaultdict[int, list[str]](list)
    for chain in known:
        if wanted[chain]:
            present[chain], wanted[chain] = _unlike(present[chain], wanted[chain])
        elif any(map(_is_rule, present[chain])):
            present[chain] = [flow for flow in present[chain] if not _is_rule(flow)]
            cleared[chain].append(f"table={Table.RULES.value},{pipeline.written_cookies(chain)}")
    lines = []
    if known:
        with tempfile.TemporaryDirectory() as folder:
            old, new = Path(folder, "old"), Path(folder, "new")
            for path, flows in ((old, present), (new, wanted)):
                path.write_text("".join(f"{flow}\n" for chain in known for flow in flows[chain]))
            lines = switch.diff_flows(old, new)
    added, removed = (_by_chain(line[1:] for line in lines if line[0] == sign) for sign in "+-")
    return {
        chain: Difference(added[chain], removed[chain], True, cleared[chain])
        if chain in present
        else Difference(flows)
        for chain, flows in wanted.items()
    }


def _dump(switch: Switch, match: str) -> Iterator[str]:
    """With `--no-stats`, ovs-ofctl would hold every flow before it printed one."""
    lines = switch.ofctl("dump-flows", match).splitlines()
    return (_STATISTICS.sub("", line) for line in lines if line.startswith(" cookie="))


def _unlike(old: Sequence[str], new: Sequence[str]) -> tuple[list[str], list[str]]:
    """Without the rules' flows that are plainly in both. `diff-flows` takes 3 kB for each flow."""
    going = {_plainly(flow): flow for flow in old}
    coming = [flow for flow in new if going.pop(_plainly(flow), None) is None]
    return list(going.values()), coming


def _plainly(flow: str) -> str:
    """The switch lists a match's terms in an order of its own, and a zero without `0x`."""
    if not _is_rule(flow):
        return flow
    match, _, actions = flow.partition("actions=")
    terms = match.replace("=0x0,", "=0,").replace("=0x0/", "=0/").replace(",", " ").split()
    return " ".join([*sorted(terms), actions])


def _by_chain(flows: Iterable[str]) -> defaultdict[int, list[str]]:
    grouped = defaultdict(list)
    for flow in flows:
        grouped[_owner(flow)[0]].append(flow)
    return grouped


def unused(switch: Switch, chain: int) -> bool:
    """The chain is programmed, and no packet has entered it since."""
    entry = f"cookie={pipeline.cookie(chain, counter=Counter.ENTERED):#x}/-1"
    return not switch.total("packet", entry) and switch.total("flow", entry) > 0


def refuse_foreign(switch: Switch, *, secure: bool, thorough: bool) -> None:
    """Unless `thorough`, it stops if all of table 0 has cookies, which is quick to tell."""
    if not thorough and not switch.total("flow", "table=0,cookie=0/-1"):
        return
    for _ in range(2):  # A learned or timed flow may come or go between the two counts.
        foreign = switch.total("flow") - switch.total("flow", pipeline.ALL_COOKIES)
        if not foreign:
            return
    if not secure:
        # The switch's own default, which goes when the bridge is made secure.
        foreign -= switch.total("flow", "table=0,cookie=0/-1,out_port=NORMAL") == 1
    if foreign > 0:
        raise SwitchError(
            f"bridge {switch.bridge} holds {foreign} flow(s) that sfc-nfp did not write; "
            "chains need a bridge of their own"
        )
