"""An atheris target for the iptables and ipset readers, and for `trace` on what they accept.

An input is a rule file, then a line of `%`, then an ipset file. Both are saved as files.
"""

import sys
from contextlib import suppress
from ipaddress import ip_interface, ip_network
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nfp_analyzer"]):
    from nfp_analyzer.errors import InputError, Origin
    from nfp_analyzer.formats import iptables
    from nfp_analyzer.function import Function, Interface, Mode, Route, Sides
    from nfp_analyzer.match_syntax import parse_packet
    from nfp_analyzer.plan import Policy
    from nfp_analyzer.trace import trace

RULES, SETS, HERE = Path("rules"), Path("sets"), Origin("fuzz")
SIDES = Sides(
    (Interface("a", routes=(Route(ip_network("0.0.0.0/0")),)),),
    (Interface("b", (ip_interface("10.2.0.1/24"),), vlan=2), Interface("c", vlan=3)),
)
PACKET = parse_packet("tcp,nw_src=10.1.0.5,nw_dst=10.2.0.5,tp_dst=80", HERE)


def read(data: bytes) -> None:
    rules, _, sets = data.partition(b"\n%\n")
    RULES.write_bytes(rules)
    SETS.write_bytes(sets)
    with suppress(InputError):
        behaviour = iptables.read([RULES], SIDES, Mode.ROUTED, [SETS])
        router = Function("fw", HERE, "iptables", Mode.ROUTED, "firewall", behaviour, sides=SIDES)
        trace(Policy("chain", (router,)), PACKET, idle=True)


if __name__ == "__main__":
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
