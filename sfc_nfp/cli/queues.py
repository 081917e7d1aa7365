"""How `size` shows one queue: its figures under both models, and the settings that follow."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict

from nfp_queueing.models import ModelError
from nfp_queueing.sizing import Dispatch, Sizing, size
from sfc_nfp.cli import output
from sfc_nfp.sizing import cores
from sfc_nfp.sizing.needs import Need, Queues, Targets, for_nova
from sfc_nfp.sizing.ports import DESCRIPTORS, MASK

_MAX_CORES = 128
"""Of DPDK's default build."""
_PERCENTILES = (50, 90, 99)
_HEADINGS = {Dispatch.SHARED: "one queue (M/M/c)", Dispatch.RSS: "RSS (c × M/M/1)"}
_FIGURES = {
    "servers": "servers",
    "utilisation": "utilisation",
    "p_wait": "probability of waiting",
    "mean_queue": "mean queue, packets",
    "mean_wait_s": "mean wait, s",
    **{f"p{each}_wait_s": f"{each}th percentile of the wait, s" for each in _PERCENTILES},
    "ring_size": "ring size, per queue",
    "p_loss": "loss with that ring",
}


def figures(sizing: Sizing) -> dict[str, float]:
    return {
        **asdict(sizing.state),
        **{f"p{each}_wait_s": sizing.state.wait_percentile(each) for each in _PERCENTILES},
        "queues": sizing.queues,
        "capacity": sizing.capacity,
        "ring_size": sizing.ring_size,
        "p_loss": sizing.p_loss,
    }


def document(need: Need, targets: Targets) -> dict[str, object]:
    return {
        **figures(need.sizing),
        **asdict(need.load),
        "dispatch": need.dispatch,
        "settings": _settings(need),
        **{str(each): found or None for each, found in _both(need, targets).items()},
    }


def show(need: Need, targets: Targets) -> None:
    station, both = need.station, _both(need, targets)
    title = f"{need.load.arrival_rate:g} packets a second, {station.service_rate:g} for each server"
    if len(station.weights) > 1:
        title += f"; the busiest of {len(station.weights)} instances"
    output.print_table(
        ["", *(_HEADINGS[each] for each in both)],
        [[text, *(_cell(x.get(key)) for x in both.values())] for key, text in _FIGURES.items()],
        title=f"{station.name}: {title}" if station.name else title,
    )
    output.print_table(
        [f"settings for {_HEADINGS[need.dispatch]}", ""],
        [[setting, _cell(value)] for setting, value in _settings(need).items()],
    )


def _both(need: Need, targets: Targets) -> Mapping[Dispatch, dict[str, float]]:
    """Empty where the targets are out of a model's reach."""
    both: dict[Dispatch, dict[str, float]] = {each: {} for each in Dispatch}
    load = need.load.part(need.station.largest_share)
    for each in Dispatch:
        with suppress(ModelError):
            sizing = size(load, each, servers=targets.servers, wait=targets.wait, loss=targets.loss)
            both[each] = figures(sizing)
    return both


def _settings(need: Need) -> dict[str, int | str | None]:
    """None where no value of the setting is enough."""
    count, ring = need.sizing.queues, need.sizing.ring_size
    return {
        "workers": need.sizing.state.servers,
        "instances": need.instances,
        "n_rxq": count,
        "n_rxq_desc": max(ring, DESCRIPTORS[0]) if ring <= DESCRIPTORS[1] else None,
        MASK: cores.mask(range(1, count + 1)) if count < _MAX_CORES else None,
        **for_nova(Queues(count, ring)),
    }


def _cell(value: float | str | None) -> str:
    if value is None:
        return "out of range"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
