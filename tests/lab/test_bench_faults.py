"""A small `bench faults`: its safety counts, but none of its times."""

from sfc_nfp.lab.bench import faults


def test_no_update_or_fault_lets_a_packet_past_and_no_update_loses_one(monkeypatch):
    for name, value in {"UPDATES": 12, "CONNECTIONS": 8, "RATE": 500}.items():
        monkeypatch.setattr(faults, name, value)
    result = faults.run(1, 1, lambda _: None)
    counts = ("bypassed", "update_lost", "connections_broken", "supervisor_restart_lost")
    assert result.figures.keys() == {*counts, "failover_s", "switch_recovery_s", "refresh_s"}
    assert [result.figures[each] for each in counts] == [0] * 4, result.notes
    ways = {way for test, way in result.series if test == "update"}
    assert ways == {"serial", "mirrored", "joined", "offloaded"}
