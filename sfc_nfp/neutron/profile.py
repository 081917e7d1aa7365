"""The reading of a VNF profile, to see that it is sound."""

from collections.abc import Mapping
from typing import Any

from nfp_analyzer import formats
from nfp_analyzer.errors import InputError
from nfp_analyzer.footprint import ROLES
from nfp_analyzer.function import Mode
from sfc_nfp import kinds
from sfc_nfp.chain import Chain
from sfc_nfp.neutron import translation
from sfc_nfp.neutron.description import Group, Network, Pair, Port, PortChain, Profile
from sfc_nfp.remote import bundle, keys

STAND_IN = Port("", "02:00:00:00:00:01", Network(""), ("192.0.2.1/24", "2001:db8::1/64"))
"""For the port that a group may not have yet."""

KINDS = tuple(dict.fromkeys((*formats.KINDS, *ROLES, *kinds.names())))
_NAME = "function"


def completed(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """With `params`, if the kind runs nowhere but inside the switch."""
    only_there = kind in kinds.names() and kind not in ROLES
    return {"params": {}, **settings} if only_there else dict(settings)


def load(profile: Profile, tap: bool) -> Chain:
    """As a chain of one function, with files in errors named as in the profile."""
    pairs = () if profile.in_switch else (Pair("", STAND_IN, STAND_IN),)
    group = Group("", _NAME, pairs, profile, tap)
    # Some kinds need replies. Whether they get them is for each chain that has the group to say.
    chain = PortChain("", "chain", "", 1, (), (group,), symmetric=profile.in_switch)
    try:
        return translation.load(chain)
    except InputError as error:
        raise bundle.as_uploaded(error, _NAME) from None


def read(profile: Profile, tap: bool, limits: keys.Limits) -> None:
    """Raise InputError at its first fault. This parses the rule files: confine it."""
    chain = load(profile, tap)
    [function] = chain.policy.functions
    if function.native and function.native.redirect:
        raise InputError("redirect: it names a port of the switch, which is not a project's")
    if tap and profile.settings.get("mode", "tap") != "tap":
        raise InputError("mode: the port pair group is tap_enabled, so it can only be tap")
    if function.mode is Mode.TAP and not tap:
        raise InputError("mode: the port pair group is not tap_enabled")
    keys.check_share(chain, limits)
