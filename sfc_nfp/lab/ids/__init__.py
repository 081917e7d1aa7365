"""Runs Snort rules in a real IDS: Snort 3 when it is on PATH, and Suricata otherwise."""

from nfp_analyzer.errors import InputError
from sfc_nfp.lab.ids.engine import Alert, Engine, Setup, read_rules
from sfc_nfp.lab.ids.snort import Snort
from sfc_nfp.lab.ids.suricata import Suricata
from sfc_nfp.lab.namespace import find_program

__all__ = ["ENGINES", "Alert", "Engine", "Setup", "engine_named", "read_rules"]

ENGINES: dict[str, type[Engine]] = {"snort": Snort, "suricata": Suricata}


def engine_named(name: str | None) -> type[Engine]:
    """The named engine, or else the first that is installed."""
    wanted = [name] if name else list(ENGINES)
    for each in wanted:
        if find_program(each):
            return ENGINES[each]
    raise InputError(f"the lab needs {' or '.join(wanted)} to run Snort rules; install one")
