"""What each side of a function is asked by a health probe, and the flows that catch its answer."""

from ipaddress import IPv6Address

from nfp_analyzer.function import Function, Interface, Mode
from sfc_nfp.openflow.pipeline import Table, cookie
from sfc_nfp.openflow.program import Flow, Pair

ETH_TYPE = 0x88B6
"""IEEE 802's second local experimental type. The first is the plug-in's."""
TOKEN_PREFIX = b"\x06n"
"""With four more bytes, the MAC by which an answer is known."""
SOLICITOR = IPv6Address("fe80::6e66:70ff:fe70:726f")
FRAME = "frame"
STAND_IN = "169.254.110.112"
"""Asked of a readdressed router. On the way to each instance it becomes that one's address."""

TOKENS = f"{TOKEN_PREFIX.hex(':')}:00:00:00:00/ff:ff:00:00:00:00"
ANSWERS = (
    f"dl_type={ETH_TYPE:#x}",
    f"arp,arp_tha={TOKENS}",
    *(f"icmp6,dl_dst={TOKENS}", f"icmp6,icmp_type=135,nd_target={SOLICITOR}"),
)
"""To a frame, to ARP and to a solicitation. A reader's copies stay in one cached flow."""
_PRIORITY = 1000


def questions(function: Function) -> tuple[str, str]:
    """For its ingress and its egress: FRAME, `ADDRESS`, `ADDRESS@VLAN`, or "" if there is none."""
    if function.mode is Mode.ROUTED:
        other = STAND_IN * function.readdressed
        return _address(function.sides.ingress) or other, _address(function.sides.egress) or other
    return (FRAME, FRAME) if function.mode is Mode.BRIDGED else ("", "")


def _address(side: tuple[Interface, ...]) -> str:
    known = [(address.ip, each.vlan) for each in side for address in each.addresses]
    if not known:
        return ""
    address, vlan = min(known, key=lambda each: each[0].version)
    return f"{address}@{vlan}" if vlan else str(address)


def probe_flows(chain: int, function: Function, ports: Pair) -> list[Flow]:
    """For one instance. The cookie names no function, so its logger passes over the answers."""
    return [
        Flow(Table.PORTS, _PRIORITY, f"in_port={port.number},{match}", "controller", cookie(chain))
        for port, question in zip(ports, questions(function), strict=True)
        for match in _answers(question)
    ]


def _answers(question: str) -> tuple[str, ...]:
    if question == FRAME:
        return ANSWERS[:1]
    return ANSWERS[2:] if ":" in question else ANSWERS[1:2] if question else ()
