"""The queue models applied to a switch. They are imported only when there is something to size."""

from collections.abc import Collection

from sfc_nfp.chain import Chain
from sfc_nfp.sizing import demand
from sfc_nfp.switch.client import Switch
from sfc_nfp.switch.record import Record


def set_up_ports(
    switch: Switch, chain: Chain, used: Collection[str], core_budget: int
) -> list[str]:
    """Size the chain's ports that are not in `used` for its `arrival_rate`. Returns warnings."""
    wanted = demand.of(chain)
    names = {*wanted.ends, *(port for each in wanted.stations for port in each.ports)}
    if not (wanted.arrival_rate and wanted.stations and names.difference(used)):
        return []
    from sfc_nfp.sizing import upkeep

    return upkeep.set_up(switch, wanted, wanted.arrival_rate, used, core_budget)


def advice(
    switch: Switch, record: Record, core_budget: int, rate: float | None = None
) -> list[str]:
    """What the chain lacks at `rate`, or else at its mean rate; at least at its `arrival_rate`."""
    if not record.demand:
        return []
    from sfc_nfp.sizing import rates, upkeep

    wanted = demand.decode(record.demand)
    seen = rates.since_applied(switch, record) if rate is None else rate
    return upkeep.advise(switch, wanted, max(seen, wanted.arrival_rate or 0), core_budget)
