"""The MPLS or NSH header of a function that expects one. It exists only on that function's ports.

The numbers are the stock driver's: the path is the chain's `chain_id`, and the index is 255 at the
first function that a packet meets, and one less at each after it.
"""

from collections.abc import Iterator

from nfp_analyzer.fields import Direction
from nfp_analyzer.notation import joined
from sfc_nfp.neutron.agent.layout import Layout, Link

_FIRST_INDEX = 255
_FAMILIES = (("ip", 0x0800), ("ipv6", 0x86DD))
"""MPLS does not say what it carries, so the traffic class does: it is the position here."""


def wrapping(layout: Layout, link: Link, readdress: str) -> Iterator[tuple[str, str]]:
    """Matches, and their actions, for what is delivered to the link's port."""
    assert link.port and link.pair, "an end has no function"
    path, index = layout.chain.number, _index(layout, link, link.side)
    for kind, (family, _) in enumerate(_FAMILIES if link.pair.correlation else ()):
        if link.pair.correlation == "mpls":
            label = f"set_field:{path << 8 | index}->mpls_label,set_field:{index}->mpls_ttl"
            yield family, joined(readdress, "push_mpls:0x8847", label, f"set_field:{kind}->mpls_tc")
        else:
            header = f"encap(nsh(md_type=1)),set_field:{path}->nsh_spi,set_field:{index}->nsh_si"
            frame = f"set_field:{link.port.mac}->eth_dst,set_field:{layout.mac}->eth_src"
            yield family, joined(header, "encap(ethernet)", frame)


def unwrapping(layout: Layout, link: Link) -> Iterator[tuple[str, str]]:
    """The same for what comes from it. The function may have lowered the index, or not."""
    assert link.pair, "an end has no function"
    path, given = layout.chain.number, _index(layout, link, link.side.opposite)
    for index in (given, given - 1):
        if link.pair.correlation == "mpls":
            for kind, (_, ethertype) in enumerate(_FAMILIES):
                match = f"mpls,mpls_bos=1,mpls_label={path << 8 | index},mpls_tc={kind}"
                yield match, f"pop_mpls:{ethertype:#06x}"
        else:
            yield f"dl_type=0x894f,nsh_np=3,nsh_spi={path},nsh_si={index}", "decap(),decap()"


def _index(layout: Layout, link: Link, direction: Direction) -> int:
    assert link.group, "an end has no function"
    return _FIRST_INDEX - layout.met(direction).index(link.group)
