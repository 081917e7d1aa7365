"""The packet fields that rules match and functions write, under their Open vSwitch names."""

from enum import IntEnum, StrEnum

ETHERNET_MTU = 1500


class Field(StrEnum):
    """Listed in BDD variable order: a field comes after those that it has as prerequisites."""

    DIRECTION = "direction"
    FAMILY = "eth_type"
    NW_PROTO = "nw_proto"
    FRAGMENT = "ip_frag"
    VLAN = "dl_vlan"
    """With which the frame enters the function; 0 if it has no tag."""
    CT_STATE = "ct_state"
    MARK = "pkt_mark"
    """0 as a packet enters a function. Rules test it by `Rule.marked`, never in a Match."""
    NW_SRC = "nw_src"
    NW_DST = "nw_dst"
    IPV6_SRC = "ipv6_src"
    IPV6_DST = "ipv6_dst"
    TP_DST = "tp_dst"
    TP_SRC = "tp_src"
    TCP_FLAGS = "tcp_flags"
    ICMP_TYPE = "icmp_type"
    ICMP_CODE = "icmp_code"
    NW_TOS = "nw_tos"
    NW_TTL = "nw_ttl"

    @property
    def top(self) -> int:
        """The largest value of the field."""
        return (1 << WIDTH[self]) - 1


WIDTH = {
    Field.DIRECTION: 1,
    Field.FAMILY: 1,
    Field.NW_PROTO: 8,
    Field.FRAGMENT: 1,
    Field.VLAN: 12,
    Field.CT_STATE: 2,
    Field.MARK: 32,
    Field.NW_SRC: 32,
    Field.NW_DST: 32,
    Field.IPV6_SRC: 128,
    Field.IPV6_DST: 128,
    Field.TP_DST: 16,
    Field.TP_SRC: 16,
    Field.TCP_FLAGS: 8,
    Field.ICMP_TYPE: 8,
    Field.ICMP_CODE: 8,
    Field.NW_TOS: 8,
    Field.NW_TTL: 8,
}


class Direction(IntEnum):
    """Forward enters a function on its ingress side and leaves on its egress side."""

    FORWARD = 0
    REVERSE = 1

    @property
    def opposite(self) -> Direction:
        return Direction(1 - self)


class Family(IntEnum):
    IPV4 = 0
    IPV6 = 1

    @classmethod
    def of(cls, version: int) -> Family:
        return cls.IPV4 if version == 4 else cls.IPV6

    @property
    def source(self) -> Field:
        return Field.NW_SRC if self is Family.IPV4 else Field.IPV6_SRC

    @property
    def destination(self) -> Field:
        return Field.NW_DST if self is Family.IPV4 else Field.IPV6_DST

    @property
    def icmp(self) -> Protocol:
        return Protocol.ICMP if self is Family.IPV4 else Protocol.ICMPV6


class State(IntEnum):
    """A packet's connection state, as netfilter defines it."""

    NEW = 0
    ESTABLISHED = 1
    RELATED = 2
    INVALID = 3


class Protocol(IntEnum):
    ICMP = 1
    TCP = 6
    UDP = 17
    IPV6_FRAGMENT = 44
    ICMPV6 = 58
    SCTP = 132


PORT_PROTOCOLS = (Protocol.TCP, Protocol.UDP, Protocol.SCTP)
ICMP_ERRORS = {Family.IPV4: (3, 4, 5, 11, 12), Family.IPV6: (1, 2, 3, 4)}
TCP_FLAG = {"fin": 1, "syn": 2, "rst": 4, "psh": 8, "ack": 16, "urg": 32, "ece": 64, "cwr": 128}

# Footprints name fields by these strings; the payload is the one that no rule can match.
PAYLOAD = "payload"
SOURCE = frozenset({Field.NW_SRC, Field.IPV6_SRC, Field.TP_SRC})
DESTINATION = frozenset({Field.NW_DST, Field.IPV6_DST, Field.TP_DST})
FIVE_TUPLE = SOURCE | DESTINATION | {Field.NW_PROTO}
TRANSPORT_FIELDS = frozenset(
    {Field.TP_SRC, Field.TP_DST, Field.TCP_FLAGS, Field.ICMP_TYPE, Field.ICMP_CODE}
)
WRITABLE_HEADER = SOURCE | DESTINATION | {Field.NW_TOS}
HEADER = FIVE_TUPLE | {Field.TCP_FLAGS, Field.ICMP_TYPE, Field.ICMP_CODE, Field.NW_TOS}
