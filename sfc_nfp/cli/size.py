"""`size`: the queue model for a pair of rates or for a chain, and the settings that follow."""

import argparse
from dataclasses import asdict, dataclass
from pathlib import Path

from nfp_analyzer.errors import InputError
from nfp_analyzer.footprint import ROLES
from nfp_analyzer.function import Function
from nfp_queueing.models import Load, ModelError
from nfp_queueing.sizing import DEFAULT_LOSS, Dispatch, Sizing, size
from sfc_nfp import chainfile
from sfc_nfp.cli import output

_ASSUMED_UTILISATION = 0.8
# Limits of DPDK's default build, of OVS's n_rxq_desc and of Nova's rx_queue_size.
_MAX_CORES = 128
_DESCRIPTORS = (64, 4096)
_VIRTIO_QUEUE = (256, 1024)

_HEADINGS = {Dispatch.SHARED: "one queue (M/M/c)", Dispatch.RSS: "RSS (c × M/M/1)"}
_FIGURES = {
    "servers": "servers",
    "utilisation": "utilisation",
    "p_wait": "probability of waiting",
    "mean_queue": "mean queue, packets",
    "mean_wait_s": "mean wait, s",
    "ring_size": "ring size, per queue",
    "p_loss": "loss with that ring",
}


@dataclass(frozen=True, slots=True)
class _Report:
    load: Load
    dispatch: Dispatch
    sizings: dict[Dispatch, Sizing | None]
    """None: the targets are out of that model's reach. Never so for `dispatch`."""

    @property
    def chosen(self) -> Sizing:
        sizing = self.sizings[self.dispatch]
        assert sizing
        return sizing


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("chain", nargs="?", type=Path, metavar="CHAIN", help="size each function with service_rate")
    add("--arrival-rate", type=float, metavar="L", help="packets per second")
    add("--service-rate", type=float, metavar="M", help="packets per second for one server")
    add("--servers", type=int, metavar="C", help="default: the fewest that meet --wait")
    add("--wait", type=float, metavar="S", help="mean wait in seconds; default: one service time")
    add("--loss", type=float, metavar="P", default=DEFAULT_LOSS, help="default: %(default)g")
    add(
        "--dispatch",
        choices=[each.value for each in Dispatch],
        help="how packets reach servers; default: rss for a stateful function, else shared",
    )
    output.add_format(parser)


def run(args: argparse.Namespace) -> int:
    reports = _size_chain(args) if args.chain else {"": _size_rates(args)}
    if args.format == "table":
        for name, report in reports.items():
            _print(name, report)
    elif args.chain:
        busiest = max(reports, key=lambda name: reports[name].chosen.state.utilisation)
        functions = [{"name": name, **_document(report)} for name, report in reports.items()]
        output.print_json(
            {**_figures(reports[busiest].chosen), "busiest": busiest, "functions": functions}
        )
    else:
        output.print_json(_document(reports[""]))

    status = 0
    for name, report in reports.items():
        subject = f"{name}: " if name else ""
        if report.chosen.ring_size > _VIRTIO_QUEUE[1]:
            output.warn(
                f"{subject}a ring of {report.chosen.ring_size} is more than a vhost-user port "
                f"({_VIRTIO_QUEUE[1]}) takes; a physical port takes {_DESCRIPTORS[1]}"
            )
        if args.wait and report.chosen.state.mean_wait_s > args.wait:
            output.error(f"{subject}the mean wait is over {args.wait:g} s")
            status = 1
    return status


def _size_rates(args: argparse.Namespace) -> _Report:
    if args.arrival_rate is None or args.service_rate is None:
        raise InputError("give a chain file, or both --arrival-rate and --service-rate")
    try:
        return _report(Load(args.arrival_rate, args.service_rate), Dispatch.SHARED, args)
    except ModelError as error:
        raise InputError(str(error)) from error


def _size_chain(args: argparse.Namespace) -> dict[str, _Report]:
    if args.service_rate is not None:
        raise InputError("with a chain file, each function's service_rate is used")
    chain = chainfile.load(args.chain)
    functions = chain.policy.functions
    rated = [(each, each.service_rate) for each in functions if each.service_rate]
    if not rated:
        raise InputError("no function has a service_rate", chain.origin)
    arrival_rate = args.arrival_rate
    if arrival_rate is None:
        arrival_rate = _ASSUMED_UTILISATION * min(rate for _, rate in rated)
        output.warn(
            f"no --arrival-rate: sizing for {arrival_rate:g} packets a second, "
            f"{_ASSUMED_UTILISATION:.0%} of what one worker of the slowest function serves"
        )
    reports = {}
    for function, rate in rated:
        try:
            reports[function.name] = _report(Load(arrival_rate, rate), _dispatch(function), args)
        except ModelError as error:
            raise InputError(f"{function.name}: {error}", function.origin) from error
    if unrated := [each.name for each in functions if not each.service_rate]:
        output.warn(f"not sized, for lack of a service_rate: {', '.join(unrated)}")
    return reports


def _dispatch(function: Function) -> Dispatch:
    """A connection must stay with the worker that holds its state."""
    footprint = function.declared or ROLES[function.role]
    return Dispatch.RSS if footprint.stateful else Dispatch.SHARED


def _report(load: Load, default: Dispatch, args: argparse.Namespace) -> _Report:
    chosen = Dispatch(args.dispatch or default)
    sizings: dict[Dispatch, Sizing | None] = {}
    for dispatch in Dispatch:
        try:
            sizings[dispatch] = size(
                load, dispatch, servers=args.servers, wait=args.wait, loss=args.loss
            )
        except ModelError:
            if dispatch is chosen:
                raise
            sizings[dispatch] = None
    return _Report(load, chosen, sizings)


def _figures(sizing: Sizing) -> dict[str, float]:
    return asdict(sizing.state) | {
        "queues": sizing.queues,
        "capacity": sizing.capacity,
        "ring_size": sizing.ring_size,
        "p_loss": sizing.p_loss,
    }


def _settings(sizing: Sizing) -> dict[str, int | str | None]:
    """None where no value of the setting is enough."""

    def ring(limits: tuple[int, int]) -> int | None:
        return max(sizing.ring_size, limits[0]) if sizing.ring_size <= limits[1] else None

    cores_but_the_first = (1 << sizing.queues + 1) - 2
    return {
        "instances": sizing.state.servers,
        "n_rxq": sizing.queues,
        "n_rxq_desc": ring(_DESCRIPTORS),
        "pmd-cpu-mask": hex(cores_but_the_first) if sizing.queues < _MAX_CORES else None,
        "hw:vif_multiqueue_enabled": str(sizing.queues > 1).lower(),
        "rx_queue_size": ring(_VIRTIO_QUEUE),
    }


def _document(report: _Report) -> dict[str, object]:
    return {
        **_figures(report.chosen),
        **asdict(report.load),
        "dispatch": report.dispatch,
        "settings": _settings(report.chosen),
        **{str(each): sizing and _figures(sizing) for each, sizing in report.sizings.items()},
    }


def _print(name: str, report: _Report) -> None:
    columns = [_figures(sizing) if sizing else {} for sizing in report.sizings.values()]
    output.print_table(
        ["", *(_HEADINGS[each] for each in report.sizings)],
        [[label, *(_cell(each.get(key)) for each in columns)] for key, label in _FIGURES.items()],
        title=f"{name + ': ' if name else ''}{report.load.arrival_rate:g} packets a second, "
        f"{report.load.service_rate:g} for each server",
    )
    output.print_table(
        [f"settings for {_HEADINGS[report.dispatch]}", ""],
        [[setting, _cell(value)] for setting, value in _settings(report.chosen).items()],
    )


def _cell(value: float | str | None) -> str:
    if value is None:
        return "out of range"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
