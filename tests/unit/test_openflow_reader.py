"""Flow dumps. tests/lab/test_flows_against_switch.py compares with Open vSwitch itself."""

from pathlib import Path

import pytest

from nfp_analyzer import formats
from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Interface, Sides
from sfc_nfp import chainfile
from traced import function, outcome

CASES = Path(__file__).parents[1] / "cases"
PACKETS = ("tcp,tp_dst=22", "tcp,tp_dst=80", "tcp,tp_src=22,ct_state=est|rpl")
PASS = "priority=0,in_port=1,actions=2\npriority=0,in_port=2,actions=1\n"
DUMP = """\
OFPST_FLOW reply (OF1.3) (xid=0x2): flags=[more]
 cookie=0x1, duration=5.1s, table=0, n_packets=3, n_bytes=9, send_flow_rem tcp actions=goto_table:3
OFPST_FLOW reply (OF1.3) (xid=0x2):
 cookie=0x0, duration=5.1s, table=3, n_packets=0, n_bytes=0, idle_age=5, priority=9,tcp,\
in_port="in",tp_dst=22 actions=output:"out"
"""


def verdicts(folder: Path, text: str, sides: Sides | None = None) -> str:
    switch = function(folder, text, kind="openflow", sides=sides or Sides())
    return " ".join(outcome(switch, each) for each in PACKETS)


def test_the_conjunction_case() -> None:
    policy = chainfile.load(CASES / "openflow-conjunction/chain.yaml").policy
    for host in (5, 6, 7):
        for port in (22, 23, 25, 80):
            expected = "drop" if host < 7 and port < 25 else "accept"
            assert outcome(policy, f"tcp,nw_src=10.1.0.{host},tp_dst={port}") == expected


def test_the_priority_case() -> None:
    policy = chainfile.load(CASES / "openflow-priority/chain.yaml").policy
    packets = [f"udp,nw_dst=10.2.0.5,tp_dst={port}" for port in (53, 123, 54)]
    packets += ["tcp,nw_src=10.1.0.5,nw_dst=10.2.0.5,tp_dst=80", "tcp,nw_dst=10.2.1.5"]
    assert [outcome(policy, p) for p in packets] == ["accept", "drop", "drop", "accept", "drop"]


@pytest.mark.parametrize(
    ("flows", "expected"),
    [
        ("", "accept accept accept"),
        ("add tcp tp_dst=22 actions=", "drop accept accept"),
        ("actions=output:2", "accept accept drop"),
        ("actions=output:1,output:2", "accept accept accept"),
        ("in_port=3,actions=drop\narp,nw_src=1.2.3.4,actions=drop", "accept accept accept"),
        ("tcp,actions=drop\ntcp,actions=note:01,2", "accept accept drop"),
        ("tcp,tp_dst=22,actions=drop\nip,in_port=1,actions=2", "unknown accept accept"),
        ("tcp,tp_dst=22,reg0=1,actions=drop", "unknown accept accept"),
        ("tcp,tp_dst=22,hard_timeout=9,actions=drop", "unknown accept accept"),
        ("in_port=eth0,actions=drop", "unknown unknown unknown"),
        ("in_port=2,actions=NORMAL", "accept accept unknown"),
        ("in_port=1,actions=output:3", "unknown unknown accept"),
        ("in_port=1,actions=mod_nw_tos:4,output:2", "unknown unknown accept"),
        ("in_port=1,actions=group:1", "unknown unknown accept"),
        ("ip,actions=resubmit(,4)\ntable=4,tcp,tp_dst=80,actions=2", "drop accept drop"),
        ("ip,actions=goto_table:1\ntable=9,actions=learn(output:2)", "unknown unknown unknown"),
        ("tcp,tp_dst=22,reg0=0,actions=resubmit(,0)", "unknown accept accept"),
    ],
)
def test_verdicts(flows: str, expected: str, tmp_path: Path) -> None:
    assert verdicts(tmp_path, PASS + flows) == expected


def test_a_dump_with_port_names(tmp_path: Path) -> None:
    assert verdicts(tmp_path, DUMP, Sides((Interface("in"),), (Interface("out"),))) == (
        "accept drop drop"
    )
    assert verdicts(tmp_path, DUMP) == "unknown drop drop"
    assert formats.detect(tmp_path / "openflow-0.rules") == "openflow"


def test_a_fragment_has_no_ports(tmp_path: Path) -> None:
    switch = function(tmp_path, f"{PASS}udp,tp_dst=53,actions=drop", kind="openflow", sides=Sides())
    assert outcome(switch, "udp,tp_dst=53,nw_frag=first") == "accept"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("user@host:~$", "no `actions=`"),
        ("ip,nw_scr=10.0.0.1,actions=drop", "not a field"),
        ("tp_dst=80,actions=drop", "needs tcp"),
        ("priority=65536,actions=drop", "not a number"),
        ("actions=ct(commit", "missing"),
        ("actions=drop,output:2", "other actions"),
        ("actions=conjunction(1,3/2)", "conjunction"),
        ("delete tcp", "give a dump"),
        ("table=1,tcp,actions=resubmit(,0)", "loop"),
    ],
)
def test_damage_names_its_line(line: str, cause: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=f":2: .*{cause}"):
        verdicts(tmp_path, f"ip,actions=goto_table:1\n{line}")


def test_a_pipeline_has_a_limit(tmp_path: Path) -> None:
    steps = [f"table={number},actions=goto_table:{number + 1}\n" for number in range(65)]
    assert verdicts(tmp_path, "".join(steps[:64]) + "table=64,actions=2") == "accept accept drop"
    with pytest.raises(InputError, match="limit of 64"):
        verdicts(tmp_path, "".join(steps))
