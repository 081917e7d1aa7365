"""`calibrate`, and one short round of `bench queueing` and `bench paper`: shapes, not speeds."""

import json
import sys
from argparse import Namespace
from xml.etree import ElementTree

import pytest
import yaml

from sfc_nfp import chainfile, settings
from sfc_nfp.cli.main import main
from sfc_nfp.lab.bench import paper, queueing

TCP_ONLY = """\
*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
-A FORWARD -p tcp --dport 443 -j ACCEPT
COMMIT
"""


@pytest.fixture
def bench(capsys, tmp_path):
    def run(name):
        plot = tmp_path / "plot.svg"
        assert main(["bench", name, "--rounds", "1", "--plot", str(plot), "--format", "json"]) == 0
        assert plot.stat().st_size < 60_000
        texts = {each.text for each in ElementTree.parse(plot).iter()}
        return json.loads(capsys.readouterr().out), texts

    return run


def test_calibrate_prints_what_the_chain_file_and_the_settings_take(tmp_path, capsys):
    worker = [sys.executable, "-m", "sfc_nfp.lab.bench.worker", "0.001", "0", "256", "1"]
    functions = [
        {"name": "fw", "kind": "iptables", "rules": "fw.rules"},
        {"name": "slow", "kind": "probe", "lab": {"command": worker}},
        {"name": "closed", "kind": "dpi"},
    ]
    path = tmp_path / "chain.yaml"
    (tmp_path / "fw.rules").write_text(TCP_ONLY)
    path.write_text(yaml.safe_dump({"name": "c", "functions": functions}))
    assert main(["calibrate", str(path), "--seconds", "0.3"]) == 0
    out, err = capsys.readouterr()
    assert "closed was not measured" in err and "tcp packets" in out

    keys, options = out.split("\n\n")
    for function, measured in zip(functions, yaml.safe_load(keys)["functions"], strict=False):
        function |= measured
    path.write_text(yaml.safe_dump({"name": "c", "functions": functions}))
    fw, slow, _ = chainfile.load(path).policy.functions
    # It sleeps for a millisecond, and a busy machine can only make that longer.
    assert slow.service_rate <= 1010 and slow.latency >= 0.001
    assert fw.service_rate
    (tmp_path / "conf").write_text(options)
    hop_cost = settings.load(Namespace(config_file=[tmp_path / "conf"])).hop_cost
    assert hop_cost == float(options.split()[-1]) > 0


def test_queueing(bench, monkeypatch):
    monkeypatch.setattr(queueing, "SECONDS", 0.2)
    monkeypatch.setattr(queueing, "LOADS", (0.85,))
    monkeypatch.setitem(queueing._RINGS, "small_ring", (1, 1.0))
    monkeypatch.setattr(queueing, "_TITLES", {"exponential": "one (synthetic)"})
    result, texts = bench("queueing")
    figures, runs = result["figures"], result["raw"]["one (synthetic)"]
    measured, predicted = (runs[f"85% {x}"]["mean_us"]["median"] for x in ("measured", "predicted"))
    assert figures["model_error"] == pytest.approx(abs(predicted - measured) / measured)
    assert (figures["ring_size"], runs["85% measured"]["lost"]["max"]) == (64, 0)
    assert figures["small_ring_loss"] > 0 and "ring_loss" in figures
    assert {"measured", "predicted"} <= texts


def test_paper(bench, monkeypatch):
    monkeypatch.setattr(paper, "SECONDS", 0.2)
    monkeypatch.setattr(paper, "HOSTS", (5,))
    monkeypatch.setattr(paper, "RATES", [500])
    result, texts = bench("paper")
    runs = result["raw"]["5 hosts"]
    for way in (paper.KERNEL, paper.SERIAL, paper.PLAN):
        assert runs[way]["lost"]["max"] == 0 and runs[way]["matched"] == runs[way]["planted"] == 80
    serial, plan = (runs[way]["mean_us"]["median"] for way in (paper.SERIAL, paper.PLAN))
    assert result["figures"]["paper_gain"] == serial / plan
    assert {paper.KERNEL, "plan, M/M/c", "8 cores: the model only"} <= texts
