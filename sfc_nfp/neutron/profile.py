"""The reading of a VNF profile, to see that it is sound."""

from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Mode
from sfc_nfp.chain import Chain
from sfc_nfp.neutron import translation
from sfc_nfp.neutron.description import Group, Network, Pair, Port, PortChain, Profile
from sfc_nfp.remote import bundle, keys

STAND_IN = Port("", "02:00:00:00:00:01", Network(""), ("192.0.2.1/24", "2001:db8::1/64"))
"""For the port that a group may not have yet."""

_NAME = "function"


def load(profile: Profile, tap: bool) -> Chain:
    """As a chain of one function, with files in errors named as in the profile."""
    group = Group("", _NAME, (Pair("", STAND_IN, STAND_IN),), profile, tap)
    try:
        return translation.load(PortChain("", "chain", "", 1, (), (group,)))
    except InputError as error:
        raise bundle.as_uploaded(error, _NAME) from None


def read(profile: Profile, tap: bool, limits: keys.Limits) -> None:
    """Raise InputError at its first fault. This parses the rule files: confine it."""
    chain = load(profile, tap)
    [function] = chain.policy.functions
    if tap and profile.settings.get("mode", "tap") != "tap":
        raise InputError("mode: the port pair group is tap_enabled, so it can only be tap")
    if function.mode is Mode.TAP and not tap:
        raise InputError("mode: the port pair group is not tap_enabled")
    keys.check_share(chain, limits)
