"""A rule as the text and the JSON syntax both give it. `str` spells each part as nft would."""

from dataclasses import dataclass
from enum import Enum, auto

from nfp_analyzer.errors import Origin

_SPELLED_ELEMENTS = 8


@dataclass(frozen=True, slots=True)
class Word:
    """A number, address or name. What it stands for depends on the key that it meets."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Key:
    """Something that is read from the packet or the system, such as `ip saddr` or `meta mark`."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Binary:
    """Bit arithmetic, and also a range (`-`), a prefix (`/`) or a list of flags (`,`)."""

    operator: str
    left: Expression
    right: Expression

    def __str__(self) -> str:
        if self.operator in ("-", "/", ","):
            return f"{self.left}{self.operator}{self.right}"
        return f"({self.left} {self.operator} {self.right})"


@dataclass(frozen=True, slots=True)
class Concat:
    parts: tuple[Expression, ...]

    def __str__(self) -> str:
        return " . ".join(map(str, self.parts))


@dataclass(frozen=True, slots=True)
class Verdict:
    kind: str
    chain: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.chain}".strip()


@dataclass(frozen=True, slots=True)
class Element:
    key: Expression
    value: Expression | None
    origin: Origin
    volatile: bool = False
    """It expires, or has a limit or quota of its own."""

    def __str__(self) -> str:
        return str(self.key) if self.value is None else f"{self.key} : {self.value}"


@dataclass(frozen=True, slots=True, eq=False)
class Elements:
    """An anonymous set or map."""

    items: tuple[Element, ...]

    def __str__(self) -> str:
        more = ", ..." * (len(self.items) > _SPELLED_ELEMENTS)
        return f"{{ {', '.join(map(str, self.items[:_SPELLED_ELEMENTS]))}{more} }}"


@dataclass(frozen=True, slots=True)
class Named:
    name: str

    def __str__(self) -> str:
        return f"@{self.name}"


@dataclass(frozen=True, slots=True)
class Lookup:
    """As a statement, its values are verdicts."""

    key: Expression
    source: Expression

    def __str__(self) -> str:
        return f"{self.key} map {self.source}"


type Expression = Word | Key | Binary | Concat | Verdict | Elements | Named | Lookup

CATCH_ALL = Word("*")
VERDICTS = ("accept", "drop", "continue", "return", "jump", "goto")


@dataclass(frozen=True, slots=True)
class Compare:
    left: Expression
    operator: str
    """Empty where the rule writes none, which is not always `==`."""
    right: Expression

    def __str__(self) -> str:
        return " ".join(filter(None, map(str, (self.left, self.operator, self.right))))


@dataclass(frozen=True, slots=True)
class Assign:
    key: Key
    value: Expression

    def __str__(self) -> str:
        return f"{self.key} set {self.value}"


@dataclass(frozen=True, slots=True)
class Nat:
    kind: str
    family: str | None = None
    address: Expression | None = None
    port: Expression | None = None
    flags: tuple[str, ...] = ()

    def __str__(self) -> str:
        to = f"{self.address or ''}{f':{self.port}' if self.port else ''}"
        return " ".join(filter(None, (self.kind, self.family, to and f"to {to}", *self.flags)))


class Does(Enum):
    COUNT = auto()
    LOG = auto()
    """`Simple.detail` is the prefix."""
    REJECT = auto()
    """`Simple.detail` is `icmp`, `icmpv6`, `icmpx`, `tcp` or empty."""
    METER = auto()
    """It keeps state, by which it may end the rule. `Simple.detail` is the set that it changes."""
    NOTRACK = auto()
    OPAQUE = auto()


@dataclass(frozen=True, slots=True)
class Simple:
    does: Does
    text: str
    detail: str = ""
    idle: bool | None = None
    """Whether a meter lets the rule go on while no limit is reached."""

    def __str__(self) -> str:
        return self.text


type Statement = Compare | Assign | Nat | Simple | Verdict | Lookup


@dataclass(frozen=True, slots=True)
class Line:
    """One rule."""

    origin: Origin
    text: str
    statements: tuple[Statement, ...]
