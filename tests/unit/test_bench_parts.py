"""The benchmarks' rule sets and arithmetic, which need no lab."""

import json

from nfp_analyzer import formats
from nfp_analyzer.errors import Origin
from nfp_analyzer.function import Mode, Sides
from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.trace import trace
from sfc_nfp.cli.main import main
from sfc_nfp.lab.bench import rule_files, signatures, workloads
from sfc_nfp.lab.bench.samples import Result, Sample, in_turn
from sfc_nfp.lab.bench.signatures import Coverage


def test_bench_alone_lists_the_names(capsys):
    assert main(["bench", "--format", "json"]) == 0
    names = json.loads(capsys.readouterr().out)["benchmarks"]
    assert {"latency", "join", "compile", "queueing", "paper", "faults", "scale"} <= {*names}


def test_the_generated_chain(tmp_path):
    policy = signatures.add_rules(workloads.nat_firewall_ids(tmp_path, 1), tmp_path).policy
    assert [each.behaviour.rule_count for each in policy.functions] == [1, 1000, 4000]

    def firewall_line(more: str) -> int:
        flow = f"udp,nw_src=10.1.0.10,nw_dst=198.51.100.10,tp_dst=5201{more}"
        way = trace(policy, parse_packet(flow, Origin("test")))
        assert way.verdict == "accept"
        return [step.origin.line for step in way.steps if step.function == "fw"][-1]

    # Two lines come before the rules.
    assert firewall_line(",ct_state=+trk+est") == 2 + 1
    assert firewall_line("") == 2 + 1000


def test_rules_follow_the_seed():
    for rules in (workloads.firewall_rules, lambda seed: workloads.snort_rules(seed, drops=False)):
        assert list(rules(1)) == list(rules(1)) != list(rules(2))


def test_signatures_are_found_only_when_whole():
    first, second = map(signatures.payload, signatures.TCP_SIDS[:2])
    assert signatures.found_in(b"x" + first + second[:20]) == {signatures.TCP_SIDS[0]}


def test_ratios_are_of_medians_and_keep_their_rounds():
    result = Result("test", rounds=3, seed=0)
    for serial, plan, matched in [(100, 50, 10), (900, 40, 8), (110, 20, 10)]:
        result.record("ping", "serial", Sample({"p50_us": serial}, Coverage()))
        result.record("ping", "plan", Sample({"p50_us": plan}, Coverage(10, matched)))
    assert result.ratio("ping", "p50_us", "serial", "plan") == 110 / 40
    assert min(result.series["ping", "plan"].shares()) == 0.8
    raw = result.document()["raw"]["ping"]
    assert raw["plan"]["p50_us"] == {"median": 40, "min": 20, "max": 50, "rounds": [50, 40, 20]}
    assert (raw["plan"]["coverage"], raw["serial"]["coverage"]) == (28 / 30, None)


def test_each_round_starts_with_another_way():
    orders = ["".join(in_turn(dict.fromkeys("abc"), number)) for number in range(4)]
    assert orders == ["abc", "bca", "cab", "abc"]


def test_generated_rule_files_have_the_stated_sizes(tmp_path):
    files = rule_files.generated(tmp_path, 1)
    sizes = {files.iptables: 5002, files.classbench["fw"][1]: 10_000, files.snort: 30_000}
    for path, size in sizes.items():
        kind = formats.detect(path)
        read = formats.read(kind, [path], sides=Sides(), mode=Mode.ROUTED, variables={})
        assert read.rule_count == size
