"""`size`: the queue model for a pair of rates or for a chain, and the settings that follow."""

import argparse
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Plan
from nfp_analyzer.planner import plan as make_plan
from nfp_queueing.delay import Delay
from nfp_queueing.models import Load, ModelError
from nfp_queueing.sizing import DEFAULT_LOSS, Dispatch
from sfc_nfp import chainfile, chart, settings
from sfc_nfp.chain import Chain
from sfc_nfp.cli import bridge, output, queues, summary
from sfc_nfp.prediction import Loaded
from sfc_nfp.sizing import demand, needs, ports, rates
from sfc_nfp.sizing.demand import Demand, Station, Traffic
from sfc_nfp.sizing.needs import NOVA_QUEUE, Need, Targets
from sfc_nfp.sizing.outlook import Outlook
from sfc_nfp.switch import bridge as database
from sfc_nfp.switch.client import Switch, SwitchError
from sfc_nfp.switch.lock import only_writer

_ASSUMED_UTILISATION = 0.8
_SHOWN_CLASSES = 3
"""For each direction."""
_LONGEST_INTERVAL = 3600


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("chain", nargs="?", type=Path, metavar="CHAIN", help="size each function with service_rate")
    add("--arrival-rate", type=float, metavar="L", help="packets per second; default: as counted")
    add("--service-rate", type=float, metavar="M", help="packets per second for one server")
    add("--variability", type=float, metavar="V", help="of the service time; default: 1")
    add("--servers", type=int, metavar="C", help="default: the fewest that meet --wait")
    add("--wait", type=float, metavar="S", help="mean wait in seconds; default: one service time")
    add("--loss", type=float, metavar="P", default=DEFAULT_LOSS, help="default: %(default)g")
    add(
        "--dispatch",
        choices=[each.value for each in Dispatch],
        help="how packets reach servers; default: rss for a stateful function, else shared",
    )
    add("--interval", type=float, metavar="S", default=2, help="seconds to count for; default: 2")
    add("--plot", type=Path, metavar="FILE", help="draw latency against load: .svg, .png or .pdf")
    add("--apply", action="store_true", help="set the switch's queues and threads; stops ports")
    add("--shrink", action="store_true", help="let --apply lower a setting too")
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    _check(args)
    targets = Targets(args.wait, args.loss, args.servers, args.dispatch and Dispatch(args.dispatch))
    return _size_chain(args, targets) if args.chain else _size_rates(args, targets)


def _check(args: argparse.Namespace) -> None:
    if args.chain and (args.service_rate, args.variability) != (None, None):
        raise InputError("with a chain file, each function's service_rate and variability are used")
    if not args.chain and None in (args.arrival_rate, args.service_rate):
        raise InputError("give a chain file, or both --arrival-rate and --service-rate")
    if not args.chain and (args.plot or args.apply):
        raise InputError("--plot and --apply need a chain file")
    if args.shrink and not args.apply:
        raise InputError("--shrink needs --apply")
    if args.arrival_rate is not None and not 0 < args.arrival_rate < math.inf:
        raise InputError(f"the arrival rate must be above 0, not {args.arrival_rate:g}")
    if not 0 < args.interval <= _LONGEST_INTERVAL:
        raise InputError(f"--interval takes up to {_LONGEST_INTERVAL} seconds, and more than 0")
    if args.plot:
        chart.check(args.plot)


def _size_rates(args: argparse.Namespace, targets: Targets) -> int:
    station = Station("", args.service_rate, 1 if args.variability is None else args.variability)
    try:
        load = Load(args.arrival_rate, station.service_rate, station.variability)
        need = needs.need(station, load, targets)
    except ModelError as error:
        raise InputError(str(error)) from error
    if args.format == "json":
        output.print_json(queues.document(need, targets))
    else:
        queues.show(need, targets)
    return _verdict([need], targets)


def _size_chain(args: argparse.Namespace, targets: Targets) -> int:
    chain, options = chainfile.load(args.chain), settings.load(args)
    wanted, switch = demand.of(chain), bridge.switch(options)
    if not wanted.stations:
        raise InputError("no function has a service_rate; `calibrate` measures it", chain.origin)
    if args.apply:
        _require_ports(chain, wanted, switch)
    traffic, source = _traffic(args, chain, wanted, switch)
    found = [_need(chain, each, traffic, targets) for each in wanted.stations]
    outlook = Outlook(make_plan(chain.policy, options.host()), found, traffic, targets.dispatch)
    if args.plot:
        chart.save(outlook.plot(), args.plot)
    applied = _apply(switch, found, wanted, options.core_budget, args) if args.apply else {}

    if args.format == "json":
        busiest = max(found, key=lambda each: each.sizing.state.utilisation)
        output.print_json(
            {
                **queues.figures(busiest.sizing),
                "busiest": busiest.station.name,
                "arrival_rate": traffic.rate,
                "arrival_rate_from": source,
                "functions": [_function_document(each, targets) for each in found],
                "latency": _latency_document(outlook.plan, outlook.loaded()),
                **applied,
            }
        )
    else:
        for each in found:
            queues.show(each, targets)
        _print_latency(outlook.plan, outlook.loaded(), traffic)
        for step in applied.get("applied", ()):
            output.print_line(f"set {step}")
        if args.apply and not any(applied.values()):
            output.print_line(f"{switch.bridge}: unchanged")
    if unrated := [f.name for f in chain.policy.functions if not (f.service_rate or f.native)]:
        output.warn(f"not sized, for lack of a service_rate: {', '.join(unrated)}")
    for text in filter(None, (each.shortfall() for each in found if not targets.servers)):
        output.warn(text)
    return _verdict(found, targets) or int(bool(applied.get("undone")))


def _require_ports(chain: Chain, wanted: Demand, switch: Switch) -> None:
    if not wanted.ends:
        raise InputError("--apply needs the chain's `ports`", chain.origin)
    present = database.read(switch).ports
    for name in (*wanted.ends, *(port for each in wanted.stations for port in each.ports)):
        if name not in present:
            raise SwitchError(f"bridge {switch.bridge} has no working port {name}")


def _traffic(
    args: argparse.Namespace, chain: Chain, wanted: Demand, switch: Switch
) -> tuple[Traffic, str]:
    """The load to size for, and where it came from."""
    if args.arrival_rate:
        return Traffic(args.arrival_rate), "option"
    try:
        counted = rates.measure(switch, chain.policy.name, args.interval)
        why_not = f"no packet entered in {args.interval:g} s"
    except SwitchError as error:
        counted, why_not = None, str(error)
    if counted and counted.rate >= (wanted.arrival_rate or 0):
        output.progress(f"{counted.rate:,.0f} packets a second are entering {chain.policy.name}")
        return counted, "counters"
    if wanted.arrival_rate:
        return Traffic(wanted.arrival_rate), "chain"
    if args.apply:
        raise InputError(f"--apply needs a load: give --arrival-rate ({why_not})")
    rate = _ASSUMED_UTILISATION * min(each.capacity for each in wanted.stations)
    output.warn(
        f"no --arrival-rate, and {why_not}: sizing for {rate:g} packets a second, "
        f"{_ASSUMED_UTILISATION:.0%} of what the slowest function serves"
    )
    return Traffic(rate), "assumed"


def _need(chain: Chain, station: Station, traffic: Traffic, targets: Targets) -> Need:
    try:
        return needs.need(station, needs.load_of(station, traffic.at(station.name)), targets)
    except ModelError as error:
        origin = next(each.origin for each in chain.policy.functions if each.name == station.name)
        raise InputError(f"{station.name}: {error}", origin) from error


def _apply(
    switch: Switch, found: Sequence[Need], wanted: Demand, budget: int, args: argparse.Namespace
) -> dict[str, list[str]]:
    with only_writer(switch):
        needed = needs.by_port(found, wanted.ends)
        tuning = ports.propose(switch, needed, budget, shrink=args.shrink)
        undone = ports.carry_out(switch, tuning.steps)
    for note in tuning.notes:
        output.warn(note)
    for step, why in undone.items():
        output.error(f"{step} was undone: {why}")
    done = [step for step in map(str, tuning.steps) if step not in undone]
    return {"applied": done, "undone": list(undone)}


def _verdict(found: Sequence[Need], targets: Targets) -> int:
    status = 0
    for each in found:
        subject = f"{each.station.name}: " if each.station.name else ""
        if each.sizing.ring_size > NOVA_QUEUE[1]:
            output.warn(
                f"{subject}a ring of {each.sizing.ring_size} is more than a vhost-user port "
                f"({NOVA_QUEUE[1]}) takes; a physical port takes {ports.DESCRIPTORS[1]}"
            )
        if targets.wait and each.sizing.state.mean_wait_s > targets.wait:
            output.error(f"{subject}the mean wait is over {targets.wait:g} s")
            status = 1
    return status


def _function_document(need: Need, targets: Targets) -> dict[str, object]:
    station = need.station
    present = {"workers": station.workers, "weights": station.weights}
    own = {"name": station.name, **present, "overloaded": need.overloaded}
    return own | queues.document(need, targets)


def _seconds(delay: Delay | None) -> dict[str, float] | None:
    if delay is None:
        return None
    return {"mean_s": delay.mean, "p50_s": delay.percentile(50), "p99_s": delay.percentile(99)}


def _latency_document(plan: Plan, cases: Mapping[str, Loaded]) -> dict[str, object]:
    document: dict[str, object] = {}
    for case, loaded in cases.items():
        classes = [_seconds(loaded.planned(each)) for each in plan.classes]
        document[case.replace(" ", "_")] = {
            "serial": _seconds(loaded.serial()),
            "plan": classes[0] if classes else None,
            "classes": classes,
        }
    return document


def _print_latency(plan: Plan, cases: Mapping[str, Loaded], traffic: Traffic) -> None:
    def cells(delay: Delay | None) -> list[str]:
        values = _seconds(delay)
        return [f"{x * 1e6:,.0f}" for x in values.values()] if values else ["overloaded", "", ""]

    rows = []
    for case, loaded in cases.items():
        rows.append([case, "serial", "every function in turn", *cells(loaded.serial())])
        for number, each in summary.main_classes(plan, _SHOWN_CLASSES).items():
            way = f"plan, class {number} ({each.direction.name.lower()})"
            rows.append(["", way, summary.waits_for(each), *cells(loaded.planned(each))])
    output.print_table(
        ["workers", "way", "waits for", "mean µs", "p50 µs", "p99 µs"],
        rows,
        title=f"Predicted time in functions, one way, at {traffic.rate:,.0f} packets a second",
    )
