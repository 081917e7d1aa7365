"""Units on hosts, with the sums that say in constant time what a change would cost."""

from nfp_queueing.placement.units import NOTHING, Units, link_load, plus, room_of, within

NOWHERE = -1


class Board:
    """An edge to a unit that is nowhere yet counts as cut."""

    def __init__(self, units: Units) -> None:
        self.units = units
        self.at = [NOWHERE] * len(units)
        self.ties: list[dict[int, float]] = [{} for _ in self.at]
        """Each unit's traffic with each host."""
        self.loose: list[set[int]] = [set() for _ in units.hosts]
        """On each host, the units that may move."""
        self.left = [room_of(each) for each in units.hosts]
        """Negative on a host that is overfull."""
        self.cut = [0.0] * len(units.hosts)
        self.surplus = [0.0] * len(units.hosts)
        self._noise = units.noise
        for unit, pin in enumerate(units.pins):
            if pin is not None:
                self.put(unit, pin)

    def put(self, unit: int, host: int) -> None:
        if self.at[unit] != NOWHERE:
            self._count(unit, self.at[unit], -1)
        self.at[unit] = host
        if host != NOWHERE:
            self._count(unit, host, 1)

    def _count(self, unit: int, host: int, sign: int) -> None:
        units, ties, noise = self.units, self.ties, self._noise
        if units.pins[unit] is None:
            self.loose[host] ^= {unit}
        self.left[host] = plus(self.left[host], units.needs[unit], -sign)
        self.cut[host] += sign * (units.degree[unit] - 2 * ties[unit].get(host, 0))
        self.surplus[host] += sign * units.surplus[unit]
        for other, rate in units.neighbours[unit].items():
            its = ties[other]
            if (tie := its.get(host, 0) + sign * rate) > noise:
                its[host] = tie
            else:
                its.pop(host, None)

    def excess(self, host: int, cut: float = 0, surplus: float = 0) -> float:
        """What its link could not carry, if those two changed by so much."""
        load = link_load(self.cut[host] + cut, self.surplus[host] + surplus)
        bandwidth = self.units.hosts[host].bandwidth
        return load - bandwidth if load > bandwidth else 0

    def overfull(self, host: int) -> bool:
        return not within(NOTHING, self.left[host])

    def cost(self) -> tuple[int, float, float]:
        """Overfull hosts, traffic that the links cannot carry, and traffic between hosts."""
        hosts = range(len(self.cut))
        return sum(map(self.overfull, hosts)), sum(map(self.excess, hosts)), sum(self.cut) / 2
