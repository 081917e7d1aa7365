"""What the agents work out from descriptions alone. These need no stack."""

from dataclasses import replace
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st
from plain_host import RULED

from nfp_analyzer.fields import Field
from nfp_analyzer.match import contains
from nfp_analyzer.plan import Host, Move
from sfc_nfp.neutron.agent import analyses, hooks, ports, prepared, share, tables, tunnels
from sfc_nfp.neutron.agent.layout import Layout
from sfc_nfp.neutron.description import (
    Classifier,
    Group,
    Network,
    Pair,
    PlanSettings,
    Port,
    PortChain,
    Profile,
)


def port(number, host="a"):
    mac, address = f"fa:16:3e:00:00:{number:02x}", f"10.1.0.{number}/24"
    return Port(f"{number:013}", mac, Network("net"), (address,), host, f"192.0.2.{ord(host)}")


def chain(identity, pairs=3, matches=("udp,tp_dst=53",)):
    """It runs on host b, and its ends are on a."""
    its = tuple(Pair(str(n), port(2 * n + 10, "b"), port(2 * n + 11, "b")) for n in range(pairs))
    classifier = Classifier("classifier", matches, port(1), port(2))
    groups = (Group("group", "ppg-1", its),)
    return PortChain(identity, f"pc-{identity}", "project", 1, (classifier,), groups, True)


def prepare(*chains):
    return prepared.prepare([prepared.Order(each, Host()) for each in chains], "b")


def count(ready):
    """Of its hooks, on a host that has all its ports."""
    plugged = {each.id: n for n, each in enumerate({*ready.layout.chain.ports()}, 1)}
    named = {each.peer: n for n, each in enumerate(ready.layout.links, 1000)}
    found = ports.Ports(named | {ports.TUNNEL: 998, ports.OUTLET: 999}, plugged, plugged, {})
    return len(hooks.of("b", found, hooks.Steering([ready.steered])).flows)


def test_both_hosts_resolve_colliding_keys_alike_and_use_no_contested_one(monkeypatch):
    monkeypatch.setattr("sfc_nfp.switch.tunnels.KEY_BYTES", 1)
    layouts = [Layout(chain(f"chain{n}")) for n in range(12)]
    found = tunnels.keys("a", layouts)["b"]
    assert found == tunnels.keys("b", layouts[::-1])["a"]
    assert len(set(found.values())) == len(found) == 4 * len(layouts)
    fewer = tunnels.keys("a", layouts[:-1])["b"]
    alone = {way: key for each in layouts for way, key in tunnels.keys("a", [each])["b"].items()}
    assert found != alone
    assert all(found[way] == key for way, key in fewer.items() if found[way] == alone[way])


def test_a_revision_that_only_one_host_still_has_moves_no_key(monkeypatch):
    monkeypatch.setattr("sfc_nfp.switch.tunnels.KEY_BYTES", 1)
    layouts = [Layout(chain(f"chain{n}")) for n in range(24)]
    kept = tunnels.keys("a", layouts[:12], layouts)["b"]
    assert tunnels.keys("b", layouts[:12])["a"].items() < kept.items()
    assert len({*kept.values()}) == len(kept) < 4 * len(layouts)


def test_a_chain_that_gets_anothers_number_gets_none_of_its_keys():
    old, new = (tunnels.keys("a", [Layout(chain(each))])["b"] for each in ("old", "new"))
    assert not {*old.values()} & {*new.values()}


def test_a_tenant_gets_a_bounded_share_of_the_switch():
    eager = replace(chain("eager"), plan=PlanSettings(arrival_rate=10**7))
    ranges = tuple(f"udp,tp_dst={n}" for n in range(1, 2000, 2))
    served, refused = prepare(eager, chain("wide", 16, ranges))
    assert served.chain.arrival_rate is None
    assert served.chain.deployments["ppg-1"].conntrack.size == share.MAX_CONNECTIONS
    assert refused.blocked and "50,000 flows" in refused.problem
    assert count(refused) < prepared.MAX_HOOKS


def test_a_chains_hooks_are_counted_at_every_port_that_needs_them():
    matches = tuple(f"udp,tp_dst={n}" for n in range(1, 80, 2))
    plain = chain("plain", 16, matches)
    [ready] = prepare(replace(plain, groups=(replace(plain.groups[0], shared=True),)))
    assert count(ready) <= ready.steered.traffic.size(ready.layout) <= 4 * count(ready)
    crowded = replace(
        port(1), addresses=tuple(f"10.2.{n // 128}.{n % 128 * 2}/16" for n in range(2000))
    )
    [refused] = prepare(replace(plain, classifiers=(Classifier("", matches, crowded, port(2)),)))
    assert "addresses" in refused.problem and count(refused) < len(crowded.addresses)


def test_a_chain_gets_a_bounded_share_of_the_plug_in():
    def readers(groups, profile):
        pairs = chain("", 16 * groups).groups[0].pairs
        made = (Group(str(n), f"ppg-{n}", pairs[n::groups], profile) for n in range(groups))
        return replace(chain("readers"), groups=(*made,))

    ids = Profile("ids", False, {}, "")
    few, many, routers = prepare(readers(1, ids), readers(3, ids), readers(4, None))
    assert few.steered.plugged and not few.problem
    assert Move.MIRROR not in many.chain.policy.moves and "plug-in" in many.problem
    assert routers.blocked and "plug-in" in routers.problem


def test_in_switch_functions_share_nothing_with_another_project():
    def native(project="project", **params):
        profile = Profile("module", False, {"params": {"name": "any", **params}}, "")
        groups = (Group(str(n), f"ppg-{n}", (), profile) for n in range(3))
        return replace(chain(project), project_id=project, groups=(*groups,))

    orders = [native("one"), native("two"), native(redirect="nfp-2-egress"), native(memory_mib=999)]
    one, two, thief, glutton = prepared.prepare([prepared.Order(e, Host()) for e in orders], "a")
    assert one.steered.plugged and one.chain.policy.tenant != two.chain.policy.tenant
    assert one.chain.deployments["ppg-0"].conntrack.size == share.MAX_CONNECTIONS // 3
    assert thief.blocked and "cannot redirect" in thief.problem
    assert glutton.blocked and "memory_mib" in glutton.problem


def test_nothing_is_offloaded_into_the_zones_of_neutrons_iptables_firewall():
    plain = chain("wall", 1)
    walled = replace(plain, groups=(replace(plain.groups[0], profile=RULED),))
    orders = [prepared.Order(walled, Host(plugin=False), zones=each) for each in (True, False)]
    free, taken = prepared.prepare(orders, "b")
    assert free.running.hops[0].offload and not free.problem
    assert not taken.running.hops[0].offload and "conntrack zones" in taken.problem


def test_a_project_has_few_watchers():
    chains = [
        replace(chain(f"chain{n}"), number=n, project_id=project, plan=PlanSettings(shadow=True))
        for n, project in enumerate(("one", "one", "one", "two"), 1)
    ]
    work = analyses.Analyses("b", Host(), lambda: None)
    ready = work.ready({each.id: each for each in chains}, plugin=True)
    assert [ready[each.id].chain.policy.shadow for each in chains] == [True, True, False, True]
    assert not ready["chain3"].chain.policy.moves and "unwatched" in ready["chain3"].problem


def test_a_link_that_no_chain_uses_passes_nothing():
    found = ports.Ports({"nfp-1-ingress": 7, "nfp-1-ingress-int": 8}, {}, {}, {})
    flows = hooks.of("a", found, hooks.Steering()).flows
    assert {(each.match, each.actions) for each in flows if "in_port" in each.match} == {
        ("in_port=8", "")
    }


SPANS = st.tuples(st.integers(0, 7), st.integers(0, 7)).map(lambda ends: (tuple(sorted(ends)),))
MATCHES = st.fixed_dictionaries({}, optional={Field.TP_SRC: SPANS, Field.TP_DST: SPANS})


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.lists(MATCHES, max_size=4)), max_size=5))
def test_every_packet_with_two_owners_is_contested(claimed):
    parts = [part for _, _, part in tables.contested(claimed)]
    few = sum(len(matches) for _, matches in claimed) <= 8
    for values in product(range(8), repeat=2):
        packet = dict(zip((Field.TP_SRC, Field.TP_DST), values, strict=True))

        def fits(matches, packet=packet):
            return any(all(contains(m[field], packet[field]) for field in m) for m in matches)

        rivalled = len({owner for owner, matches in claimed if fits(matches)}) > 1
        assert fits(parts) if rivalled else not (few and fits(parts))
