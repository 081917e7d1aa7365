"""What each function of a port chain needs, in the terms in which Nova gives it."""

from typing import Any

from sfc_nfp.chain import Chain
from sfc_nfp.sizing import demand


def of(chain: Chain) -> dict[str, Any] | None:
    """At the plan's `arrival_rate`. None without one, or if no function has a `service_rate`."""
    rate, stations = chain.arrival_rate, demand.of(chain).stations
    if not (rate and stations):
        return None
    from sfc_nfp.sizing import needs  # It brings numpy, which would slow every start of the agent.

    found = (needs.need(each, needs.load_of(each, rate), needs.Targets()) for each in stations)
    functions = [
        {
            "name": need.station.name,
            "workers": need.sizing.state.servers,
            "utilisation": need.sizing.state.utilisation,
            "shortfall": need.shortfall(),
            "nova": needs.for_nova(needs.by_port([need], ["any"])["any"]),
        }
        for need in found
    ]
    return {"arrival_rate": rate, "functions": functions}
