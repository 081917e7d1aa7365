"""Sizing that nobody asked for: of new ports in `apply`, and the advice in `status`.

Neither command may fail because of it, so a load that the model cannot size becomes a sentence.
"""

from collections.abc import Collection

from nfp_queueing.models import ModelError
from sfc_nfp.sizing import needs, ports
from sfc_nfp.sizing.demand import Demand
from sfc_nfp.sizing.needs import Need, Targets
from sfc_nfp.switch.client import Switch


def set_up(
    switch: Switch, demand: Demand, rate: float, used: Collection[str], core_budget: int
) -> list[str]:
    found, notes = _needs(demand, rate)
    wanted = {k: v for k, v in needs.by_port(found, demand.ends).items() if k not in used}
    tuning = ports.propose(switch, wanted, core_budget)
    # A change of threads stops every port for a moment, so it waits if any is in use.
    steps = tuple(each for each in tuning.steps if each.port or not used)
    notes += (f"left for `size --apply`: {each}" for each in tuning.steps if each not in steps)
    undone = ports.carry_out(switch, steps)
    return [*notes, *tuning.notes, *(f"{step} was undone: {why}" for step, why in undone.items())]


def advise(switch: Switch, demand: Demand, rate: float, core_budget: int) -> list[str]:
    if not rate:
        return []
    found, notes = _needs(demand, rate)
    tuning = ports.propose(switch, needs.by_port(found, demand.ends), core_budget)
    if tuning.steps:
        notes.append(
            f"`size --apply --arrival-rate {rate:.0f}` would set "
            f"{'; '.join(map(str, tuning.steps))}. Each port stops for a moment as it changes"
        )
    return [*notes, *tuning.notes]


def _needs(demand: Demand, rate: float) -> tuple[list[Need], list[str]]:
    found, notes = [], []
    for station in demand.stations:
        try:
            found.append(needs.need(station, needs.load_of(station, rate), Targets()))
        except ModelError as error:
            notes.append(f"{station.name} cannot be sized: {error}")
    return found, notes + [text for each in found if (text := each.shortfall())]
