"""The state of a function inside the switch, as a document that can go back into any switch."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager

from nfp_analyzer.errors import InputError, Origin
from sfc_nfp.plugin import control, functions
from sfc_nfp.plugin.functions import PIECE_SIZE, Running
from sfc_nfp.switch import bridge, natives
from sfc_nfp.switch.apply import find
from sfc_nfp.switch.client import Switch, SwitchError

FORMAT = 1


def pull(switch: Switch, chain: str, function: str) -> str:
    with _reached(switch, chain, function) as (plugin, steps):
        states = {
            cluster: [base64.b64encode(piece).decode() for piece in functions.pull(plugin, step)]
            for cluster, step in steps.items()
        }
    module = next(iter(steps.values())).module
    return json.dumps({"format": FORMAT, "module": module, "states": states}, indent=1) + "\n"


def push(switch: Switch, chain: str, function: str, text: str, origin: Origin) -> None:
    """What it holds is merged into the function's state."""
    module, states = _decode(text, origin)
    with _reached(switch, chain, function) as (plugin, steps):
        if len(states) == 1 == len(steps):
            states = dict(zip(steps, states.values(), strict=True))
        for cluster in states:
            if cluster not in steps:
                raise InputError(f"{function} is not in the cluster {cluster[:40]!r}", origin)
            if steps[cluster].module != module:
                cause = f"it is of the module {module[:40]!r}, and {function} runs"
                raise InputError(f"{cause} {steps[cluster].module}", origin)
        for cluster, pieces in states.items():
            functions.push(plugin, steps[cluster], pieces)


@contextmanager
def _reached(
    switch: Switch, chain: str, function: str
) -> Iterator[tuple[control.Control, dict[str, Running]]]:
    """The function's steps, by cluster."""
    record = find(bridge.read(switch), switch, chain)
    if function not in record.functions:
        known = ", ".join(record.functions)
        raise SwitchError(f"chain {chain} has no function {function}; it has {known}")
    with control.connect(switch) as plugin:
        steps = natives.running(plugin, [record]).get((chain, function))
        if not steps:
            raise SwitchError(f"the plug-in runs no module for {function}")
        yield plugin, {each.label.cluster: each for each in steps if not each.serves}


def _decode(text: str, origin: Origin) -> tuple[str, dict[str, list[bytes]]]:
    try:
        stored = json.loads(text)
        if stored["format"] != FORMAT:
            raise InputError("it was written by another version of sfc-nfp", origin)
        states = {
            cluster: [base64.b64decode(piece, validate=True) for piece in pieces]
            for cluster, pieces in stored["states"].items()
        }
        if not all(0 < len(piece) <= PIECE_SIZE for each in states.values() for piece in each):
            raise ValueError("a piece's size is wrong")
        return str(stored["module"]), states
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        place = origin._replace(line=getattr(error, "lineno", 0))
        raise InputError("it is not what `plugin pull` writes", place) from error
