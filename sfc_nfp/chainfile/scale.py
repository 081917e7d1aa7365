"""A function's `scale`: how far the supervisor may add instances, and through what."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Function, Mode
from nfp_analyzer.pipelet import alone, steered
from sfc_nfp.chain import Chain, Scale
from sfc_nfp.chainfile.document import Value
from sfc_nfp.chainfile.wiring import MAX_INSTANCES

_SECONDS = {"wait": (1e-9, 1), "every": (0.2, 3600), "calm": (0, 86_400), "timeout": (1, 3600)}
_URL = r"https?://[\w.\[\]:-]+([/?][!-~]*)?"


def read_scale(function: Mapping[str, Value], listed: int) -> Scale:
    """From a function's keys. `listed` is the number of instances that they give."""
    value = function["scale"]
    keys = value.mapping(("max", "command", "url", *_SECONDS), required=("max",))
    if "service_rate" not in function:
        raise value.error("the function needs a `service_rate`; `sfc-nfp calibrate` measures it")
    if ("command" in keys) == ("url" in keys):
        raise value.error("give either a `command` or a `url`, which starts and stops instances")
    return Scale(
        value.origin,
        keys["max"].integer(listed, MAX_INSTANCES),
        keys["command"].command() if "command" in keys else (),
        _url(keys["url"]) if "url" in keys else "",
        **{key: keys[key].number(*_SECONDS[key], "seconds") for key in _SECONDS if key in keys},
    )


def _url(value: Value) -> str:
    """It may hold a secret, so an error does not repeat it."""
    what = "an http or https URL with no user"
    text = value.text(what)
    with suppress(ValueError):
        if (
            re.fullmatch(_URL, text, re.ASCII)
            and (url := urlsplit(text)).hostname
            and url.port != 0
        ):
            return text
    raise value.error(f"expected {what}")


def refuse_changing_macs(scale: Value, function: Function) -> None:
    """A function's only instance gets frames as they are, also those for one that has gone."""
    sides = function.sides.ingress, function.sides.egress
    known = function.readdressed or all(side and all(e.mac for e in side) for side in sides)
    if function.mode is Mode.ROUTED and function.instances == 1 and not known:
        raise scale.error(
            f"{function.name} is routed, and its neighbours could keep the MAC of an instance "
            "that has gone; give each of its `interfaces` a `mac`, or list two instances"
        )


def refuse_steered(chain: Chain) -> None:
    for function in chain.policy.functions:
        scale = chain.deployments[function.name].scale
        if scale and alone(function, graph := chain.policy.shape):
            why = f"it is routed and {steered(function, graph)}"
            raise InputError(f"{function.name} runs as one instance, since {why}", scale.origin)
