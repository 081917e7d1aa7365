"""Sets of packet headers, as binary decision diagrams."""

from collections.abc import Callable, Iterable, Sequence

from oxidd.bcdd import BCDDFunction, BCDDManager

from nfp_analyzer.fields import WIDTH, Field
from nfp_analyzer.match import Match, Packet, Range, Values, one_of
from nfp_analyzer.match_index import members

type Headers = BCDDFunction

MAX_NODES = 1 << 24
_CACHE_ENTRIES = 1 << 18
_ORDER = {field: number for number, field in enumerate(Field)}
_ENDS = (
    (Field.NW_SRC, Field.NW_DST),
    (Field.IPV6_SRC, Field.IPV6_DST),
    (Field.TP_SRC, Field.TP_DST),
)


def pairwise[T](combine: Callable[[T, T], T], items: Sequence[T]) -> T:
    """Fold as a balanced tree, in order. One after another, each step would copy the whole."""
    while len(items) > 1:
        odd = items[len(items) & ~1 :]
        items = [*map(combine, items[0::2], items[1::2], strict=False), *odd]
    return items[0]


class Space:
    """One variable for each bit of each field, most significant first."""

    def __init__(self) -> None:
        self._manager = BCDDManager(MAX_NODES, _CACHE_ENTRIES, 1)
        self.variables = {field: self._manager.add_vars(WIDTH[field]) for field in Field}
        self.field_of = [field for field in Field for _ in range(WIDTH[field])]
        self._bits = [self._manager.var(index) for index in range(len(self.field_of))]
        self.all = self._manager.true()
        self.none = self._manager.false()
        self._known: dict[tuple[Field, Values], Headers] = {}
        self._octets: dict[tuple[Field, int, int], Headers] = {}
        self._cubes: dict[frozenset[str], Headers] = {}
        flip = self.variables[Field.DIRECTION][0]
        exchange = [(flip, ~self._bits[flip])]
        for one, other in _ENDS:
            for a, b in zip(self.variables[one], self.variables[other], strict=True):
                exchange += [(a, self._bits[b]), (b, self._bits[a])]
        self._exchange = BCDDFunction.make_substitution(exchange)

    def having(self, field: Field, *values: int) -> Headers:
        return self.within(field, one_of(*values))

    def within(self, field: Field, values: Values) -> Headers:
        key = (field, values)
        if key not in self._known:
            self._known[key] = self.union([self._range(field, part, self.all) for part in values])
        return self._known[key]

    def _range(self, field: Field, part: Range, rest: Headers) -> Headers:
        """Those of `rest` that lie in it. If `rest` names only later fields, nothing is copied."""
        low, high = part
        variables = self.variables[field]
        differing = (low ^ high).bit_length()
        if (low | ~high) & ((1 << differing) - 1):
            above = below = self.all
            for shift in range(differing):
                bit = self._bits[variables[-1 - shift]]
                above = bit & above if low >> shift & 1 else bit | above
                below = ~bit | below if high >> shift & 1 else ~bit & below
            rest = above & below & rest
        # The bits that both ends share, an octet at a time.
        shared = field.top >> differing << differing
        for shift in range(differing & ~7, len(variables), 8):
            octet = field, low & shared & 255 << shift, shared & 255 << shift
            if octet not in self._octets:
                self._octets[octet] = self.masked([octet])
            rest = self._octets[octet] & rest
        return rest

    def matching(self, matches: Iterable[Match]) -> Headers:
        boxes = []
        for match in matches:
            box = self.all
            for field in sorted(match, key=_ORDER.__getitem__, reverse=True):
                values = match[field]
                # Few addresses come twice, so they are not worth remembering.
                if len(values) == 1 and WIDTH[field] >= 32:
                    box = self._range(field, values[0], box)
                else:
                    box = self.within(field, values) & box
            boxes.append(box)
        return self.union(boxes)

    def masked(self, cube: Iterable[tuple[Field, int, int]]) -> Headers:
        """The headers in which each field has its value under its mask."""
        headers = self.all
        for field, value, mask in cube:
            for shift in members(mask):
                bit = self._bits[self.variables[field][-1 - shift]]
                headers &= bit if value >> shift & 1 else ~bit
        return headers

    def union(self, sets: Sequence[Headers]) -> Headers:
        return pairwise(BCDDFunction.__or__, sets) if sets else self.none

    def whatever(self, headers: Headers, fields: Iterable[str]) -> Headers:
        """The headers that are in the set for some values of `fields`."""
        chosen = frozenset(fields)
        if chosen not in self._cubes:
            cube = self.all
            for index in reversed(range(len(self._bits))):
                if self.field_of[index] in chosen:
                    cube = self._bits[index] & cube
            self._cubes[chosen] = cube
        return headers.exists(self._cubes[chosen])

    def given(self, headers: Headers, field: Field, values: Values) -> Headers:
        """The headers that are in the set once `field` takes one of `values`."""
        return self.whatever(headers & self.within(field, values), [field])

    def replies(self, headers: Headers) -> Headers:
        """The same headers with their ends, and their direction, exchanged."""
        return headers.substitute(self._exchange)

    def holds(self, headers: Headers, packet: Packet) -> bool:
        return headers.eval(
            (index, bool(packet.get(field, 0) >> (variables[-1] - index) & 1))
            for field, variables in self.variables.items()
            for index in variables
        )

    def share(self, headers: Headers) -> float:
        """The fraction of all headers that are in the set."""
        return headers.sat_count_float(len(self._bits)) / 2.0 ** len(self._bits)
