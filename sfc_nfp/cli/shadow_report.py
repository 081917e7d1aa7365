"""Prints what the watcher of a chain in shadow has found."""

from typing import Any

from sfc_nfp.cli import output

_SILENT = {
    "starting": "the watcher is starting",
    "busy": "the watcher does not answer",
    "stopped": "the watcher has stopped; apply the chain again",
}


def show(report: dict[str, Any]) -> None:
    if "functions" not in report:
        cause = f" ({report['cause']})" if report.get("cause") else ""
        output.print_line(f"In shadow: {_SILENT[report['state']]}{cause}")
        return
    output.print_line(
        f"In shadow since {report['since']}: {report['disagreements']:,} disagreement(s) in "
        f"{report['compared']:,} of {report['packets']:,} visits to a function "
        f"({report['share']:.1%} compared)"
    )
    output.print_table(
        ["function", "compared", "disagreements", "holds, µs", "under the plan"],
        [
            [
                each["name"],
                f"{each['compared']:,}",
                f"{each['disagreements']:,}",
                None if each["hold_s"] is None else _micro(each["hold_s"]),
                ", ".join(f"{m} {n / each['compared']:.0%}" for m, n in each["moves"].items()),
            ]
            for each in report["functions"]
        ],
    )
    for each in report["examples"]:
        _example(each)
    if latency := report["latency"]:
        output.print_line(
            f"A packet waits {_micro(latency['serial_s'])} µs for the functions now, "
            f"and would wait {_micro(latency['planned_s'])} µs under the plan."
        )
    elif report["no_clock"]:
        output.print_line(f"No times: {report['no_clock']}")


def _micro(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f}"


def _example(each: dict[str, Any]) -> None:
    what = f"{', '.join(each['fields'])} in " if each["fields"] else ""
    plan = {"dropped": "passed", "delivered": "dropped", "rewrote": "sent it otherwise"}[
        each["kind"]
    ]
    output.print_line(
        f"{each['function']} {each['kind']} {what}{each['packets']:,} packet(s) "
        f"where the plan's {each['move']} would have {plan}:"
    )
    output.print_line(f"  {each['file']}:{each['line']}: {each['rule']}")
    shown = ["packet"] + ["planned", "actual"] * (each["kind"] == "rewrote")
    for name in shown:
        output.print_line(f"  {name:<8}{each[name]}")
    output.print_line()
