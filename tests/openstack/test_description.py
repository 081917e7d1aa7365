"""The parts of the server and the client that need no stack."""

import time
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address, ip_network
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_match, parse_packet
from sfc_nfp.chainfile import functions
from sfc_nfp.neutron import profile, standing, translation
from sfc_nfp.neutron.description import (
    Classifier,
    Group,
    Network,
    Pair,
    Port,
    PortChain,
    Profile,
    Report,
    State,
)
from sfc_nfp.neutron.server import definition, options, policies
from sfc_nfp.osc import upload
from sfc_nfp.remote import bundle, confine, keys

HERE = Origin("test")
RULE = 'alert tcp any any -> any 80 (msg:"a"; content:"a"; sid:{};)\n'
LIMITS = keys.Limits(connections=1000, max_lag=64)


def port(name, host="h1"):
    return Port(name, "fa:16:3e:00:00:01", Network("n"), ("10.0.0.1/24",), host)


def group(name, its_profile=None, host="h1"):
    pair = Pair(name, port(f"{name}-in", host), port(f"{name}-out", host))
    return Group(name, name, (pair,), its_profile)


def chain(*groups):
    return PortChain("c", "pc-c", "p", 1, (Classifier("f", ("ip",), port("source")),), groups)


ports = st.integers(0, 65535)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.none() | ports, st.none() | ports, st.integers(20, 32), st.data())
def test_a_classifier_matches_what_neutron_says(low, high, length, data):
    if None not in (low, high):
        low, high = sorted((low, high))
    unset = dict.fromkeys(("source_ip_prefix", "source_port_range_min", "source_port_range_max"))
    texts = translation.matches(
        unset
        | {"ethertype": "IPv4", "protocol": "udp", "destination_ip_prefix": f"10.0.9.9/{length}"}
        | {"destination_port_range_min": low, "destination_port_range_max": high}
    )
    matches = [match for text in texts for match in parse_match(text, HERE)]
    address = IPv4Address("10.0.9.9") + data.draw(st.integers(-40, 40))
    first, last = low or 0, 65535 if high is None else high
    inside = address in ip_network(f"10.0.9.9/{length}", strict=False)
    for number in {max(first - 1, 0), first, last, min(last + 1, 65535), data.draw(ports)}:
        packet = parse_packet(f"udp,nw_dst={address},udp_dst={number}", HERE)
        assert any(fits(each, packet) for each in matches) == (inside and first <= number <= last)


def test_the_revision_follows_the_bundle_and_not_its_presence():
    described = Profile("snort", False, {"rules": ["a"]}, "digest")
    bare = chain(group("ids", described))
    assert bare.with_files({"digest": {"a": "text"}}).revision == bare.revision
    assert chain(group("ids", replace(described, bundle="other"))).revision != bare.revision
    assert chain(group("ids", described, host="h2")).revision != bare.revision


def test_functions_keep_their_own_files_of_one_name():
    def ids(name, count):
        text = "".join(map(RULE.format, range(1, count + 1)))
        return group(name, Profile("snort", False, {"rules": ["r"]}, "", {"r": text}))

    loaded = translation.load(chain(ids("a", 1), ids("b", 2)))
    read = [loaded.files.contents[each.sources[0]] for each in loaded.deployments.values()]
    assert [text.count(b"alert") for text in read] == [1, 2]


def test_absolute_files_that_differ_cannot_share_a_chain():
    a, b = (Profile("snort", False, {"rules": ["/r"]}, "", {"/r": RULE.format(n)}) for n in (1, 2))
    with pytest.raises(InputError, match="different files named /r"):
        translation.files(chain(group("a", a), group("b", b)))


def test_an_include_never_reaches_the_disk(tmp_path):
    (tmp_path / "private").write_text(RULE.format(1))
    files = {"snort.conf": f"include {tmp_path}/private\n{RULE.format(2)}"}
    loaded = profile.load(Profile("snort", False, {"config": ["snort.conf"]}, "", files), False)
    assert all(path.is_relative_to(bundle.ROOT) for path in loaded.files.contents)


def test_a_key_of_a_function_is_refused_unless_it_is_listed():
    assert {*keys.SETTINGS, *keys.LOCAL_KEYS} <= set(functions.KEYS)
    for key in set(functions.KEYS) - set(keys.SETTINGS):
        with pytest.raises(InputError, match=key):
            keys.check_settings({key: "x"}, {})


@pytest.mark.parametrize("key", ["<<", " log", "ports", "authoritative"])
def test_no_key_comes_in_by_a_side_door(key):
    with pytest.raises(InputError, match="unknown setting"):
        keys.check_settings({key: {"log": "x"}}, {})


@pytest.mark.parametrize(
    "stated",
    [{"max_lag": 65}, {"conntrack": {"size": 1001}}, {"conntrack": {"<<": {"size": 1001}}}],
)
def test_a_profile_takes_no_more_than_its_share(stated):
    profile.read(
        Profile("ids", False, {"max_lag": 64, "conntrack": {"size": 1000}}, ""), False, LIMITS
    )
    with pytest.raises(InputError, match="the operator allows at most"):
        profile.read(Profile("ids", False, stated, ""), False, LIMITS)


_words = st.sampled_from(("ingress", "address", "neutron", "size", "<<", "name", "tap", "", "\0"))
_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_words, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(keys.SETTINGS), _values, max_size=2))
def test_settings_are_refused_or_can_be_described(stated):
    with suppress(InputError):
        checked = keys.check_settings(stated, {})
        profile.read(Profile("ids", False, checked, ""), False, LIMITS)
        keys.within(checked, LIMITS)


def test_a_low_limit_binds_a_profile_that_states_nothing():
    timeouts = {"timeouts": {"udp_timeout": 9}}
    lowered = keys.within({"conntrack": timeouts}, LIMITS)
    assert lowered == {"max_lag": 64, "conntrack": timeouts | {"size": 1000}}
    assert keys.within({"max_lag": 8}, keys.Limits(1 << 20, 1024)) == {"max_lag": 8}


@pytest.mark.parametrize(
    "name",
    ["", "..", "../a", "a/./b", "a//b", "a/", " a", "a\n", "/port-chain/chain.yaml", "\ud800"],
)
def test_a_bundle_refuses_the_name(name):
    with pytest.raises(InputError):
        bundle.pack({name: ""}, 1 << 20)


def test_confined_work_is_stopped_at_its_limits():
    assert confine.call(sorted, [2, 1], seconds=60, memory=256) == [1, 2]
    with pytest.raises(confine.Failed, match=r"limit of 0\.5 s"):
        confine.call(time.sleep, 600, seconds=0.5, memory=256)
    with pytest.raises(confine.Failed, match="limit of 64 MiB"):
        confine.call(sorted, range(20_000_000), seconds=60, memory=64)
    with pytest.raises(confine.Failed, match="the analysis failed"):
        confine.call(int, "x", seconds=60, memory=256)


@pytest.mark.parametrize(
    ("second", "silent", "state", "reason"),
    [
        ({}, (), "ACTIVE", ""),
        ({"state": State.DEGRADED, "reason": "b is serial"}, (), "DEGRADED", "ids is serial"),
        ({"revision": "old"}, (), "PENDING", "host of ids has not applied"),
        ({"revision": "old", "state": State.ERROR}, (), "PENDING", "host of ids has not applied"),
        ({}, ("h2",), "UNKNOWN", "host of ids has stopped reporting"),
    ],
)
def test_a_chain_is_as_well_as_its_worst_host(second, silent, state, reason):
    described = chain(group("ppg-a"), group("ppg-b", host="h2"))
    first = Report("c", described.revision, State.ACTIVE, counters={"entered": 2})
    second = second | {"reason": second.get("reason", "").replace("b", "ppg-b", 1)}
    reports = {"h1": first, "h2": replace(first, **second)}
    shown = standing.of(described, reports, frozenset(silent), {"ppg-b": "ids"})
    assert shown["state"] == state
    assert reason in shown["reason"] and "h2" not in shown["reason"]
    assert shown["counters"] == {"entered": 2 if state == "PENDING" else 4}


@pytest.mark.parametrize("absolute", [False, True])
def test_the_client_sends_what_is_included(tmp_path, absolute):
    for folder in ("etc", "rules"):
        (tmp_path / folder).mkdir()
    (tmp_path / "rules/web.rules").write_text(RULE.format(1))
    (tmp_path / "rules/unused.rules").write_text(RULE.format(2))
    (tmp_path / "etc/snort.conf").write_text(
        f"include {tmp_path if absolute else '..'}/rules/web.rules\n"
    )
    (tmp_path / "ids.yaml").write_text("{name: x, kind: snort, config: etc/snort.conf, max_lag: 8}")
    sent = upload.resource(tmp_path / "ids.yaml", {})
    root = tmp_path if absolute else Path()
    assert sorted(sent["files"]) == [str(root / "etc/snort.conf"), str(root / "rules/web.rules")]
    assert sent["settings"] == {"config": [str(root / "etc/snort.conf")], "max_lag": 8}


def test_the_client_keeps_private_keys(tmp_path):
    blocks = (("key", "EC PRIVATE KEY"), ("tls-auth", "OpenVPN Static key V1"))
    text = "dev tun\n" + "".join(
        f"<{tag}>\n-----BEGIN {label}-----\nsecret\nsecret\n-----END {label}-----\n</{tag}>\n"
        for tag, label in blocks
    )
    (tmp_path / "vpn.conf").write_text(text)
    stated = {"kind": "openvpn", "rules": [tmp_path / "vpn.conf"]}
    assert upload.resource(None, stated)["files"] == {"vpn.conf": text.replace("secret", "")}


def test_the_manual_names_every_attribute_rule_and_option():
    manual = (Path(__file__).parents[2] / "docs/openstack-api.md").read_text()
    names = [name for each in definition.RESOURCE_ATTRIBUTE_MAP.values() for name in each]
    names += (each.name for each in policies.list_rules())
    names += (each.name for _, group in options.list_opts() for each in group)
    assert [name for name in names if f"{name}`" not in manual] == []
