"""An atheris target for the nftables reader, text and JSON, and for `trace` on what it accepts."""

import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nfp_analyzer"]):
    from nfp_analyzer.errors import InputError, Origin
    from nfp_analyzer.formats import nftables
    from nfp_analyzer.function import Function, Interface, Mode, Sides
    from nfp_analyzer.match_syntax import parse_packet
    from nfp_analyzer.plan import Policy
    from nfp_analyzer.trace import trace

RULES, HERE = Path("rules"), Origin("fuzz")
SIDES = Sides((Interface("a"),), (Interface("b"),))
PACKET = parse_packet("tcp,nw_src=10.1.0.5,nw_dst=10.2.0.5,tp_dst=80", HERE)


def read(data: bytes) -> None:
    # An include may only name files of the scratch folder.
    if b"include" in data and b"/" in data:
        return
    RULES.write_bytes(data)
    mode = Mode.BRIDGED if b"bridge" in data else Mode.ROUTED
    with suppress(InputError):
        behaviour = nftables.read([RULES], SIDES, mode)
        router = Function("fw", HERE, "nftables", mode, "firewall", behaviour, sides=SIDES)
        trace(Policy("chain", (router,)), PACKET, idle=True)


if __name__ == "__main__":
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
