"""A reordered plan delivers the same packets as the chain that was written."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sfc_nfp import chainfile
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.verify.report import Report, verify


def reordered(start_lab: Callable[..., Lab], path: Path, order: list[str]) -> Report:
    chain = chainfile.load(path)
    report = verify(start_lab(replace(chain, policy=replace(chain.policy, reorder=True))))
    assert [each.name for each in report.planned.plan.policy.functions] == order
    assert [each.name for each in report.serial.plan.policy.functions] == order[::-1]
    assert (report.packet_differences, report.differences) == ([], 0)
    assert report.serial.run.delivered > 100
    return report


def test_an_ids_behind_the_firewall(start_lab: Callable[..., Lab], examples: Path) -> None:
    report = reordered(start_lab, examples / "ids-firewall/chain.yaml", ["fw", "ids"])
    # The IDS sees other packets now, and that is listed without counting as a difference.
    assert report.planned.run.alerts and (report.missing_alerts or report.extra_alerts)


def test_an_ids_ahead_of_the_vpn(start_lab: Callable[..., Lab], examples: Path) -> None:
    report = reordered(start_lab, examples / "vpn-ids/chain.yaml", ["ids", "vpn"])
    assert report.planned.run.alerts and not report.missing_alerts
