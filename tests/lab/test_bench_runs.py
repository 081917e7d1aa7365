"""One short round of each benchmark: its shape and its coverage, but not its speed.

test_installed.py runs the demo as it should go.
"""

import json

import pytest

from sfc_nfp.cli.main import main
from sfc_nfp.lab.bench import demo, latency, poisson, throughput, ways
from sfc_nfp.lab.bench.rig import Rig


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr(poisson, "_RATES", [1000])
    monkeypatch.setattr(poisson, "_SECONDS", 0.25)
    monkeypatch.setattr(demo, "_ROUNDS", 1)
    monkeypatch.setattr(latency, "RATES", {"sockperf 2000/s": 2000})

    def run(*argv: str, status: int = 0) -> dict:
        assert main([*argv, "--format", "json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def test_latency(run):
    result = run("bench", "latency", "--rounds", "1")
    assert (result["name"], result["rounds"]) == ("latency", 1)
    assert result["figures"].keys() == {
        *("end_to_end_gain", "overhead", "default_gain", "loaded_gain", "ids_coverage"),
        *("mirror_gain", "offload_gain", "shortcut_gain", "serial_loss_free_rate"),
    }
    assert result["figures"]["ids_coverage"] == 1
    assert result["raw"].keys() == {"sockperf 2000/s", "poisson", "qperf", "iperf3"}
    for runs in result["raw"].values():
        assert runs["no functions"]["coverage"] is None
        assert all(runs[way]["planted"] for way in ("serial", "default", "authoritative"))
    times = {way: run["p50_us"]["median"] for way, run in result["raw"]["sockperf 2000/s"].items()}
    assert result["figures"]["end_to_end_gain"] == times["serial"] / times["authoritative"]


def test_join(run):
    result = run("bench", "join", "--rounds", "1")
    assert result["figures"].keys() == {
        *("saturated_coverage", "saturated_gain", "saturated_default_gain"),
        *("four_branch_gain", "real_chain_gain", "join_ns_per_copy"),
    }
    assert result["figures"]["saturated_coverage"] >= 0.999
    assert result["raw"]["32 TCP streams"]["authoritative"]["planted"] == 1024
    assert any("synthetic" in note and "joins them" in note for note in result["notes"])


def test_throughput():
    chosen = [each for each in throughput.TESTS if each.figure in ("gain_imix", "forwarding_share")]
    result = throughput.run(1, 1, lambda _: None, chosen)
    assert result.figures.keys() == {"gain_imix", "forwarding_share", "throughput_gain"}
    assert len(result.series) == 5
    for series in result.series.values():
        assert series.median("per_second") > 0
        assert series.median("lost") == 0


def test_the_demo_fails_a_plan_that_bypasses_the_functions(run, monkeypatch):
    use = Rig.use

    def bypass(rig: Rig, chain):
        plan = use(rig, chain)
        if chain is rig.lab.chain:
            rig.lab.apply(ways.bare(rig.lab))
        return plan

    monkeypatch.setattr(Rig, "use", bypass)
    result = run("demo", status=1)
    assert [check["passed"] for check in result["checks"]] == [False, False]
    assert result["raw"][demo.TEST]["parallel"]["coverage"] == 0
