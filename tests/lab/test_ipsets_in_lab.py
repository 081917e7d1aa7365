"""The lab loads a function's ipsets, and the switch then judges as the function does."""

from collections.abc import Callable

from nfp_analyzer.plan import Move
from sfc_nfp.chain import Chain
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.report import verify

CHAIN = """
name: sets
functions:
  - {name: fw, kind: iptables, rules: fw.rules, ipsets: fw.ipset, authoritative: true}
"""
FILES = {
    "fw.ipset": """
        create open hash:net,port family inet
        add open 198.51.100.0/24,tcp:80
        add open 198.51.100.0/24,udp:53
        add open 198.51.100.11,tcp:80 nomatch
        create lately hash:ip timeout 600
        create all list:set
        add all open
        """,
    "fw.rules": """
        *raw
        -A PREROUTING -p udp --dport 123 -j NOTRACK
        COMMIT
        *mangle
        -A PREROUTING -m set --match-set all dst,dst -j MARK --set-mark 1
        COMMIT
        *filter
        :FORWARD DROP [0:0]
        -A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED,UNTRACKED -j ACCEPT
        -A FORWARD -m mark --mark 1 -j ACCEPT
        -A FORWARD -p tcp --dport 22 -j SET --add-set lately src
        -A FORWARD -p tcp --dport 22 -m set --match-set lately src -j ACCEPT
        COMMIT
        """,
}


def test_sets_marks_and_notrack(
    write_chain: Callable[..., Chain], start_lab: Callable[..., Lab]
) -> None:
    lab = start_lab(write_chain(CHAIN, FILES), client=["10.1.0.10"], server=["198.51.100.10"])
    report = verify(lab)
    assert (report.packet_differences, report.differences) == ([], 0)
    assert report.moves[Move.OFFLOAD] > report.planned.total("denied") > 0

    def saved() -> str:
        return lab.functions["fw"].namespace.run("ipset", "save")

    assert "add lately 10.1.0.10" in saved()
    lab.reset()
    assert "add lately" not in saved() and "198.51.100.11,tcp:80 nomatch" in saved()
