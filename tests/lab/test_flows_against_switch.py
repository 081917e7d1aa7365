"""The OpenFlow reader against Open vSwitch, on seeded random pipelines and on their dumps."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

import pytest

from nfp_analyzer.function import Sides
from sfc_nfp.lab.vswitch import vswitch
from sfc_nfp.switch.client import Switch
from traced import function, outcome

TABLES = 3


@pytest.fixture(scope="module")
def switch() -> Iterator[Switch]:
    with vswitch() as running:
        for number in (1, 2):
            settings = (
                "set",
                "Interface",
                f"p{number}",
                "type=internal",
                f"ofport_request={number}",
            )
            running.switch.vsctl("add-port", "br-nfp", f"p{number}", "--", *settings)
        yield running.switch


def random_match(rng: Random) -> str:
    protocol = rng.choice(["ip", "tcp", "udp"])
    terms = [
        f"in_port={rng.randint(1, 2)}",
        f"nw_src=10.0.0.{rng.choice(['1', '2', '2/31', '0/30'])}",
        f"nw_dst=10.0.1.{rng.choice(['0', '3', '0/31', '1/255.255.255.1'])}",
    ]
    if protocol != "ip":
        terms += [f"tp_dst={rng.choice(['0', '1', '3', '0x2/0xfffe'])}"]
    return ",".join([protocol, *rng.sample(terms, rng.randint(1, 2))])


def random_flows(rng: Random) -> str:
    lines = []
    for table in range(TABLES):
        actions = ["drop", "output:1", "output:2", "output:1,output:2"]
        for later in range(table + 1, TABLES):
            actions += [f"goto_table:{later}", f"resubmit(,{later})"]
        for _ in range(8):
            priority = rng.randrange(1, 30)
            lines.append(f"{table},{priority},{random_match(rng)},actions={rng.choice(actions)}")
        for number in (1, 2):
            priority = rng.randrange(10, 40)
            for clause in (1, 1, 1, 2, 2, 2):
                action = f"conjunction({number},{clause}/2)"
                lines.append(f"{table},{priority},{random_match(rng)},actions={action}")
            own, more = rng.choice([priority, rng.randrange(40)]), rng.choice(["ip", "ip", "tcp"])
            lines.append(f"{table},{own},conj_id={number},{more},actions={rng.choice(actions)}")
        lines.append(f"{table},0,actions={rng.choice(actions[3:])}")
    return "".join("table={},priority={},{}\n".format(*line.split(",", 2)) for line in lines)


@pytest.mark.parametrize("seed", range(12))
def test_verdicts_are_the_switchs(switch: Switch, seed: int, tmp_path: Path) -> None:
    rng = Random(seed)
    text = random_flows(rng)
    switch.ofctl("del-flows")
    switch.ofctl("add-flows", "-", stdin=text)
    readings = [
        function(tmp_path, each, kind="openflow", sides=Sides())
        for each in (text, switch.ofctl("dump-flows"))
    ]
    seen: Counter[str] = Counter()
    for _ in range(60):
        port, protocol = rng.randint(1, 2), rng.choice(["tcp", "udp"])
        packet = f"{protocol},nw_src=10.0.0.{rng.randrange(5)},nw_dst=10.0.1.{rng.randrange(4)}"
        packet += f",{protocol}_dst={rng.randrange(4)},nw_frag={rng.choice(['no'] * 4 + ['first'])}"
        steps = switch.appctl("ofproto/trace", "br-nfp", f"in_port={port},{packet}")
        real = "drop" if re.search("^Datapath actions: drop", steps, re.MULTILINE) else "accept"
        for reading in readings:
            verdict = outcome(reading, packet + ",ct_state=est|rpl" * (port == 2))
            assert verdict in (real, "unknown"), steps
            seen[verdict] += 1
    assert seen["unknown"] < seen.total() / 3
