"""A chain through OpenDaylight runs as it does when it is applied at the switch."""

import pytest
from observing import BRIDGED, passes, program, until, variant

from nfp_analyzer.plan import Move
from sfc_nfp.lab.odl.managed import stored
from sfc_nfp.lab.verify.report import verify
from sfc_nfp.switch.apply import apply, delete


@pytest.mark.parametrize(
    ("functions", "settings", "moves"),
    [
        ((), {}, {"offload", "mirror"}),
        (BRIDGED, {"moves": [Move.JOIN], "speculate": True}, {"join"}),
        (("marker", "ids"), {"authoritative": ["marker"], "moves": [Move.SKIP]}, {"skip"}),
    ],
)
def test_it_holds_the_program_of_a_direct_apply(odl, functions, settings, moves):
    chain, switch = variant(odl.lab, *functions, **settings), odl.lab.switch
    record = apply(switch, chain).record
    assert moves <= {move for each in record.functions.values() for move in each.moves}
    direct = program(switch)
    delete(switch, "edge")
    odl.apply(stored(chain))
    assert program(switch) == direct
    until(lambda: passes(odl.lab))


def test_verify_agrees_with_serial(odl, monkeypatch):
    lab = odl.lab

    def through_odl(chain, **_):
        odl.delete("edge")
        # `verify` ends the IDS to read its alerts.
        lab.reset()
        odl.apply(stored(chain))
        lab.vswitch.drop_cached_flows()
        return apply(lab.switch, chain, dry_run=True, explain=True)

    monkeypatch.setattr(lab, "apply", through_odl)
    report = verify(lab, variant(lab, "fw", "ids"))
    lab.reset()
    assert (report.packet_differences, report.missing_alerts, report.extra_alerts) == ([], [], [])
    assert report.planned.total("offloaded") > 0
    assert report.planned.total("mirrored") > 0
    assert 0 < report.planned.run.delivered < report.planned.run.sent
