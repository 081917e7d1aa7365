"""A short `bench soak`: every kind of event, and nothing bypassed or left behind."""

from sfc_nfp.lab.bench import soak


def test_a_short_soak(monkeypatch):
    monkeypatch.setattr(soak, "ROUND_SECONDS", 20)
    monkeypatch.setattr(soak, "RATE", 500)
    result = soak.run(1, 1, lambda _: None)
    figures = result.figures
    assert (figures["bypassed"], figures["left_behind"]) == (0, 0), result.notes
    assert figures["events"] >= 12
    assert figures["fragmented_delivered"] >= len(soak.WAYS)
