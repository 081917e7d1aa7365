"""A chain of four functions under allowed and forbidden traffic, for `faults` and `soak`."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nfp_analyzer.plan import Move
from sfc_nfp import chainfile
from sfc_nfp.lab.bench.rig import Progress
from sfc_nfp.lab.bench.samples import Result, machine
from sfc_nfp.lab.bench.witness import DSCP, Stream, Tally, Witness, witness
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import lifetime, scratch_folder
from sfc_nfp.lab.namespace import LabError
from sfc_nfp.lab.wiring import CLIENT, END_DEVICE, SERVER
from sfc_nfp.openflow.pipeline import Table
from sfc_nfp.supervisor import presence
from sfc_nfp.switch.status import status

NAME = "faults"
_DEADLINE = 60
_FRAME = 1500
BANNED = Stream(5004, allowed=True, client="10.1.0.66")
STOPPED_ELSEWHERE = 5070, 5071  # by marker, and by ips
STREAMS = (
    *(Stream(port, allowed=True) for port in (5001, 5002, 5003)),
    *(Stream(port, allowed=True, forward=False) for port in (5001, 5002)),
    BANNED,
    Stream(69, allowed=False),  # by fw
    Stream(5005, allowed=False, forward=False),  # by fw's state
    *(Stream(port, allowed=False) for port in STOPPED_ELSEWHERE),
)
_FILES = {
    "fw.rules": """*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
-A FORWARD -s 10.1.0.0/24 -p tcp --dport 5000:5099 -j ACCEPT
-A FORWARD -s 10.1.0.0/24 -p udp --dport 5000:5099 -j ACCEPT
COMMIT
""",
    "marker.rules": f"""*mangle
-A FORWARD -p udp -j DSCP --set-dscp {DSCP}
COMMIT
*filter
-A FORWARD -p udp --dport 5070 -j DROP
COMMIT
""",
    "ids.rules": 'alert tcp any any -> any 80 (msg:"web"; content:"passwd"; sid:1;)\n',
    "ips.rules": 'drop udp any any -> any 5071 (msg:"forbidden"; sid:2;)\n',
}


class Way(NamedTuple):
    moves: tuple[Move, ...]
    function: str
    counter: str
    """One of the function's that counts only while the chain runs this way."""


WAYS = {
    "serial": Way((), "ids", "visited"),
    "mirrored": Way((Move.MIRROR,), "ids", "mirrored"),
    "joined": Way((Move.JOIN,), "fw", "joined"),
    "offloaded": Way((Move.OFFLOAD, Move.MIRROR), "fw", "offloaded"),
}
ORDERS: tuple[tuple[str, ...], ...] = (
    ("fw", "marker", "ids", "ips"),
    ("ips", "ids", "fw", "marker"),
    ("marker", "fw", "ips", "ids"),
)


@dataclass(frozen=True, slots=True)
class Scene:
    lab: Lab
    traffic: Witness
    allowed: set[Stream]
    folder: Path
    result: Result
    """Its figure `bypassed` counts all that got past a function."""

    def write_chain(
        self, way: str | None = None, order: Sequence[str] = ORDERS[0], *, refresh: bool = False
    ) -> Path:
        """Replace the chain file, in one step. With no `way` it allows every move."""
        live = [
            "nsenter",
            f"--net={self.lab.functions['fw'].namespace.path}",
            "iptables-save",
            "-c",
        ]
        rereads = {"refresh": {"command": live, "every": 1, "max_age": 10}}
        document = _document(**rereads if refresh else {})
        document["functions"].sort(key=lambda each: order.index(each["name"]))
        if way:
            document |= {"moves": [*map(str, WAYS[way].moves)], "speculate": way == "joined"}
        return _save(self.folder, document)

    def functions(self) -> Mapping[str, Any]:
        [chain] = status(self.lab.switch)
        return {each["name"]: each for each in chain["functions"]}

    def state(self, instance: str) -> str:
        states = {each["name"]: each["state"] for each in self.functions()["ips"]["instances"]}
        return str(states[instance])

    def supervised(self) -> bool:
        report = (presence.read(self.lab.switch) or {"chains": {}})["chains"].get(NAME)
        probed = report and {*report["checks"].values()} == {"probe"}
        return bool(probed and self.functions()["fw"]["lease_s"])

    def calm(self) -> None:
        """Begin a new tally, with all that is allowed flowing."""
        self.until_flowing()
        self.tally(0)

    def until_flowing(self) -> None:
        """Fragments are not waited for while a new order keeps them out."""
        since, whole = time.time(), {each for each in self.allowed if each.size < _FRAME}
        until(lambda: {*self.traffic.flowing(since)} >= whole, "traffic does not flow")
        until(
            lambda: {*self.traffic.flowing(since)} >= self.allowed or self._fenced(),
            "fragments do not flow",
        )

    def _fenced(self) -> bool:
        visits = self.lab.switch.ofctl("dump-flows", "--no-stats", f"table={Table.VISIT.value}")
        return any("hard_timeout" in flow and "frag" in flow for flow in visits.splitlines())

    def tally(self, patience: float) -> Tally:
        tally = self.traffic.tally(patience)
        self.result.figures["bypassed"] += len(tally.bypassed)
        return tally


@contextmanager
def staged(
    result: Result, streams: Sequence[Stream], rate: int, connections: int, progress: Progress
) -> Iterator[Scene]:
    """The chain runs serially at first."""
    with lifetime() as stack:
        folder = stack.enter_context(scratch_folder())
        for name, text in _FILES.items():
            (folder / name).write_text(text)
        chain = chainfile.load(_save(folder, _document()))
        lab = stack.enter_context(Lab(chain, client=["10.1.0.10"], progress=progress))
        result.machine, result.figures["bypassed"] = machine(lab), 0
        lab.client.namespace.ip([f"address add {BANNED.client} dev {END_DEVICE}"])
        lab.apply(lab.serial())
        traffic = stack.enter_context(witness(lab, streams, rate, connections))
        yield Scene(lab, traffic, {each for each in streams if each.allowed}, folder, result)


def until(done: Callable[[], object], failure: str) -> None:
    deadline = time.monotonic() + _DEADLINE
    while not done():
        if time.monotonic() > deadline:
            raise LabError(f"measuring failed: {failure}")
        time.sleep(0.05)


def _save(folder: Path, document: object) -> Path:
    draft = folder / "draft"
    # After a rollback, the supervisor takes the same text again for no change.
    draft.write_text(f"# {time.time()}\n{yaml.safe_dump(document)}")
    return draft.replace(folder / "chain.yaml")


def _document(**firewall: object) -> dict[str, Any]:
    def ports(name: str, suffix: str = "") -> dict[str, object]:
        return {"ports": {"ingress": f"{name}-in{suffix}", "egress": f"{name}-out{suffix}"}}

    def function(name: str, kind: str, **keys: object) -> dict[str, object]:
        return {"name": name, "kind": kind, "mode": "bridged", "rules": f"{name}.rules", **keys}

    footprint = {"reads": ["tp_dst"], "writes": ["nw_tos"], "drops": True, "stateful": False}
    return {
        "name": NAME,
        "ports": {"ingress": CLIENT, "egress": SERVER},
        "functions": [
            function("fw", "iptables", authoritative=True, **firewall, **ports("fw")),
            function("marker", "iptables", **footprint, **ports("marker")),
            function("ids", "snort", **ports("ids")),
            function(
                "ips", "snort", instances=[ports("ips"), {**ports("ips", "2"), "standby": True}]
            ),
        ],
    }
