"""The `limit`, `hashlimit` and `connlimit` matches, where the switch can count as netfilter does.

Any other use of them, and any spelling that is not known here, is left as an unknown condition.
"""

import re
from collections.abc import Sequence

from nfp_analyzer.fields import Family
from nfp_analyzer.limits import FIELDS, Bucket, Limit

_Clauses = Sequence[tuple[str, tuple[str, ...], bool]]

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
_LIMIT_SCALE, _HASHLIMIT_SCALE = 10**4, 10**6
_LOWEST_HZ = 100
_LARGEST_BURST = 10_000
_MOST_CONNECTIONS = 65_535
_MODES = dict(zip(("srcip", "dstip", "srcport", "dstport"), FIELDS, strict=True))
_NAME = "--hashlimit-name"


class _Options:
    """Each is taken at most once. Whatever does not fit raises ValueError."""

    def __init__(self, module: str, clauses: _Clauses) -> None:
        self.left = {
            name.removeprefix(f"--{module}").removeprefix("-"): (" ".join(arguments), negated)
            for name, arguments, negated in clauses
        }
        if len(self.left) < len(clauses):
            raise ValueError

    def text(self, name: str, default: str | None = None) -> str | None:
        text, negated = self.left.pop(name, (default, False))
        if negated:
            raise ValueError
        return text

    def number(self, name: str, default: int, most: int, least: int = 0) -> int:
        return _number(self.text(name, str(default)) or "", most, least)

    def threshold(self) -> tuple[str, bool]:
        """Its value, and whether the match holds within it."""
        [name] = self.left.keys() & {"", "upto", "above"}
        text, negated = self.left.pop(name)
        return text, (name != "above") != negated


def read(module: str, clauses: _Clauses, family: Family) -> Limit | None:
    reader = {"limit": _limit, "hashlimit": _hashlimit, "connlimit": _connlimit}.get(module)
    try:
        options = _Options(module, clauses)
        limit = reader(options, family.source.top.bit_length()) if reader else None
    except ValueError:
        return None
    return None if options.left else limit


def name_in(clauses: _Clauses) -> str:
    """Of a hashlimit's table. iptables takes any beginning of an option that only it has."""
    named = (words for name, words, _ in clauses if _NAME.startswith(name) and "-n" in name)
    return "".join(next(named, ()))


def _number(text: str, most: int, least: int = 0) -> int:
    if not re.fullmatch(r"0|[1-9][0-9]{0,9}", text) or not least <= int(text) <= most:
        raise ValueError
    return int(text)


def _bucket(text: str, burst: int, scale: int) -> tuple[Bucket, int]:
    """And the seconds of the rate's unit. Netfilter keeps a whole number of ticks a packet."""
    count, slash, unit = text.partition("/")
    [seconds] = (_UNITS[each] for each in _UNITS if each.startswith(unit.lower() if slash else "s"))
    rate = scale / (scale * seconds // _number(count, scale * seconds, 1))
    # The kernel refills once a jiffy, so a small burst holds a high rate down, by how much HZ says.
    if rate > max(_LOWEST_HZ * (burst - 1), _LOWEST_HZ / 20):
        raise ValueError
    return Bucket(round(rate) if abs(rate - round(rate)) < rate / 1000 else rate, burst), seconds


def _limit(options: _Options, _: int) -> Limit:
    burst = options.number("burst", 5, _LARGEST_BURST, 1)
    return Limit(_bucket(options.text("", "3/hour") or "", burst, _LIMIT_SCALE)[0])


def _hashlimit(options: _Options, bits: int) -> Limit:
    rate, within = options.threshold()
    bucket, unit = _bucket(rate, options.number("burst", 5, _LARGEST_BURST, 1), _HASHLIMIT_SCALE)
    modes = (options.text("mode") or "").split(",")
    if not (options.text("name") and {*modes} <= {*_MODES, ""}):
        raise ValueError
    # The kernel forgets an idle bucket, which then starts full. That must not be before it is.
    forgets = options.number("htable-expire", 1000 * unit, 1 << 32)
    forgets += options.number("htable-gcinterval", 1000, 1 << 32)
    if 1000 * bucket.burst / bucket.rate > forgets:
        raise ValueError
    for each in ("htable-size", "htable-max"):
        options.number(each, 0, 1 << 32)
    prefixes = options.number("srcmask", bits, bits), options.number("dstmask", bits, bits)
    return Limit(bucket, frozenset(_MODES[each] for each in modes if each), prefixes, within)


def _connlimit(options: _Options, bits: int) -> Limit:
    most, within = options.threshold()
    prefix = options.number("mask", bits, bits)
    # Both at once leave one over.
    end = "source" if options.text("daddr") is None else "destination"
    if end == "source":
        options.text("saddr")
    return Limit(_number(most, _MOST_CONNECTIONS), frozenset({end}), (prefix, prefix), within)
