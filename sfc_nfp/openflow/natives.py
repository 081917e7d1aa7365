"""The part of a program that belongs to the functions inside the switch."""

from collections.abc import Mapping
from dataclasses import replace

from nfp_analyzer.fields import Direction
from nfp_analyzer.passes import passes as find_passes
from nfp_analyzer.plan import Policy
from sfc_nfp import kinds
from sfc_nfp.chain import Conntrack
from sfc_nfp.openflow import offload, passes, rules
from sfc_nfp.openflow.apps import reassembly_name
from sfc_nfp.openflow.pipeline import Counter, Table
from sfc_nfp.openflow.place import Place
from sfc_nfp.openflow.program import Bindings, Program
from sfc_nfp.openflow.site import Site
from sfc_nfp.plugin.apps import App, Pass, Reassembly


def write(
    policy: Policy,
    sites: Mapping[tuple[str, Direction], Site],
    bindings: Bindings,
    apps: Mapping[str, App],
) -> Program:
    """Their flows go into their sites, all but the one in Table.ONWARD. The rest is returned."""
    places = {}
    for (name, way), site in sites.items():
        if site.hop.function.native:
            app = apps.get(reassembly_name(site.hop))
            table = bindings.conntrack.get(name, Conntrack())
            places[name, way] = Place(site, table, app if isinstance(app, Reassembly) else None)
    for members in find_passes(policy):
        app, opener = apps[passes.name(members)], members[0][0].name
        assert isinstance(app, Pass)
        passes.write(members, app, places, bindings.redirects)
        for way in Direction:
            place = places[opener, way]
            places[opener, way] = replace(place, to_module=place.site.send(app.input(way)))
    for place in places.values():
        _own_flows(place)
    return Program(
        (),
        {number: group for each in places.values() for number, group in each.groups.items()},
        tuple({n: zone for each in places.values() for n, zone in each.zones.items()}.values()),
        meters={number: meter for each in places.values() for number, meter in each.meters.items()},
    )


def _own_flows(place: Place) -> None:
    site = place.site
    function, way = site.hop.function, site.hop.direction
    assert function.native
    if function.native.settings is None:
        return
    if way not in function.native.directions:
        site.add(Table.DISPATCH, 0, "", Table.ONWARD.go)
        return
    if site.hop.offload:
        site.add(Table.DISPATCH, 0, "", Table.ADMIT.go)
        site.add(Table.VISIT, 0, "", Table.KIND.go)
        offload.write(site, None, place.reassembly)
        if way is Direction.FORWARD:
            rules.write(site)
    else:
        site.add(Table.DISPATCH, 0, "", Table.KIND.go, count=Counter.OFFLOADED)
    site.add(Table.KIND, 0, "", place.onward)
    kinds.load(function.kind).write(place, function.native.settings)
