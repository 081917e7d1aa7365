"""One short round of `bench apps`: its shape and its coverage, but not its speed."""

import json

from sfc_nfp.cli.main import main
from sfc_nfp.lab.bench import apps, balancers, detectors, replay


def test_apps(capsys, monkeypatch):
    monkeypatch.setattr(apps, "HOSTS", 2)
    monkeypatch.setattr(apps, "RATE", 200)
    monkeypatch.setattr(apps, "_LOADS_A_ROUND", 1)
    monkeypatch.setattr(apps, "_PATIENCE", 10)
    monkeypatch.setattr(detectors, "PATTERNS", 100)
    monkeypatch.setattr(detectors, "_TURNS_A_ROUND", 1)
    monkeypatch.setattr(detectors, "_FLOWS", 10)
    monkeypatch.setattr(detectors, "_PAYLOADS", 200)
    monkeypatch.setattr(replay, "_SECONDS", 0.2)
    monkeypatch.setattr(replay, "_HALVINGS", 1)
    monkeypatch.setattr(balancers, "SIZES", {"large": 20_000, "small": 1000})
    monkeypatch.setattr(balancers, "_SECONDS", 1)
    assert main(["bench", "apps", "--rounds", "1", "--format", "json"]) == 0
    result = json.loads(capsys.readouterr().out)
    figures, raw = result["figures"], result["raw"]

    assert figures.keys() == {
        *("flows_outside", "flows_inside", "flows_clustered", "clustering_saving"),
        *("app_load_ms", "app_apply_ms", "app_load_lost"),
        *("detector_share", "detector_replay_share", "dpi_coverage", "ids_coverage"),
        *("dpi_gain", "dpi_gain_bound", "dpi_replay_gain", "dpi_gbps", "dpi_regex_gbps"),
        *("l7_gain", "l7_keep_alive_gain", "l7_small_gain", "l7_small_keep_alive_gain"),
        "l7_small_mixed_gain",
    }
    assert figures["flows_outside"] > figures["flows_inside"] >= figures["flows_clustered"] > 0
    assert figures["app_load_lost"] == 0
    # dpi counts packets, and TCP may send one twice.
    assert figures["dpi_coverage"] >= figures["ids_coverage"] == 1
    assert raw["4 TCP streams"]["IDS in line"]["planted"] == 1024

    watchers = {"no functions", "five detectors", "dpi", "IDS in line"}
    proxies = {"l7-balancer", "l7-balancer, keep_alive", "HAProxy"}
    assert {test: set(ways) for test, ways in raw.items()} == {
        "loading": {"module", "apply: add", "apply: remove"},
        "4 TCP streams": watchers,
        "replayed UDP, 1,500 bytes": watchers,
        "large": proxies,
        "small": proxies,
        "HTTP, 1 kB replies, two routes in turn": {"l7-balancer", "HAProxy"},
    }
    rates = {way: run["per_second"]["median"] for way, run in raw["small"].items()}
    assert figures["l7_small_gain"] == rates["l7-balancer"] / rates["HAProxy"]
