"""Several instances of a real NAT, firewall and IDS. Their own tables say who has a connection."""

import json
from contextlib import ExitStack
from dataclasses import replace

import pytest
from instance_scene import (
    CLIENT,
    FILES,
    OTHER,
    PUBLIC,
    RANDOM,
    SERVER,
    Scene,
    _ports,
    converse,
    silent,
    until,
)

from nfp_analyzer.fields import Family
from nfp_analyzer.plan import Host
from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from sfc_nfp.lab import netfilter
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.wiring import END_DEVICE
from sfc_nfp.openflow.pipeline import Counter
from sfc_nfp.plugin import control
from sfc_nfp.switch import instances


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("instances")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with Lab(chainfile.load(folder / "chain.yaml"), client=[CLIENT], server=[SERVER]) as running:
        running.client.namespace.ip([f"address add {OTHER}/32 dev {END_DEVICE}"])
        yield running


@pytest.fixture
def scene(lab):
    with ExitStack() as stack:
        for each in lab.all_instances:
            stack.callback(each.revive)
            if not each.ids:
                netfilter.forget_connections(each.namespace)
        yield Scene(lab, stack)


def test_weights_share_out_connections_and_a_standby_gets_none(scene):
    scene.start("fw")
    for opener in (scene.udp, scene.tcp):
        talks = [opener() for _ in range(200)]
        converse(talks)
        heavy, light, standby = scene.holders("fw", talks)
        assert not heavy & light and not standby and len(heavy | light) == 200
        assert 120 <= len(heavy) <= 180
    for each in talks:
        each.client.close()
        each.server.close()
    record = scene.change.record
    until(lambda: sum(e.connections for e in instances.loads(scene.switch, record).values()) == 200)
    scene.switch.settle()
    loads = instances.loads(scene.switch, record)
    assert loads["fw-in"].packets > loads["fw-in2"].packets > loads["fw-in3"].packets == 0


def test_a_drained_instance_keeps_its_connections_and_gets_no_more(scene, monkeypatch, capsys):
    monkeypatch.setenv("OS_SFC_NFP__OVS_RUNDIR", str(scene.switch.rundir))

    def drain(*words):
        status = main(["drain", "many", *words, "--bridge", scene.switch.bridge, "--format=json"])
        said = capsys.readouterr()
        return json.loads(said.out) if status == 0 else (status, said.err)

    scene.start("fw")
    old = [scene.tcp() for _ in range(40)]
    before = scene.holders("fw", old)
    # As on a host that also has a bridge on the kernel's datapath.
    scene.switch.appctl("dpctl/add-dp", "netdev@second")
    said = drain("fw", "fw-in")
    scene.switch.appctl("dpctl/del-dp", "netdev@second")
    assert (said["state"], said["connections"]) == ("draining", len(before[0]))
    scene.down("fw-in")
    scene.down("fw-in", down=False)
    scene.update(scene.having(1, 0, 2))
    new = scene.mixed(15)
    converse(old + new)
    assert scene.holders("fw", old) == before
    assert scene.holders("fw", new) == [set(), set(new), set()]

    for each in old:
        each.client.close()
        each.server.close()
    assert drain("fw", "fw-in", "--wait")["connections"] == 0
    assert drain("fw", "fw-in", "--undo")["state"] == "up"
    assert scene.holders("fw", scene.mixed(15))[0]
    status, message = drain("fw", "fw-out")
    assert status == 2 and "it has fw-in2, fw-in, fw-in3" in message


def test_a_standby_takes_over_and_keeps_what_it_took(scene):
    scene.start("fw")
    talks = scene.mixed(30)
    first, second, _ = scene.holders("fw", talks)
    scene.lab.instances["fw"][0].kill()
    scene.down("fw-in")
    for each in talks:
        each.forth()
    scene.lab.instances["fw"][0].revive()
    scene.down("fw-in", down=False)
    converse(talks)
    assert scene.holders("fw", talks) == [set(), second, first]
    assert not scene.holders("fw", scene.mixed(10))[2]

    scene.down("fw-in", "fw-in2", "fw-in3")
    talks[0].client.send(b"lost")
    until(lambda: scene.counted(Counter.NO_INSTANCE))
    assert silent(talks[0].server)


@pytest.mark.parametrize("function", ["fw", "nat"])
def test_connections_stay_while_instances_come_and_go(scene, function):
    scene.start(function, keep=[1])
    assert not scene.change.program.zones and not scene.change.program.groups
    early = scene.mixed(15)
    scene.update(scene.having(0, 1))
    converse(early)
    later = [scene.tcp() for _ in range(40)]
    assert scene.holders(function, early) == [set(), set(early), set()]
    before = scene.holders(function, later)
    assert before[0] and before[1]
    for indexes in ((2, 1, 0), (1, 0)):
        scene.update(scene.having(*indexes))
        converse(early + later)
    assert scene.holders(function, later) == before
    scene.update(scene.having(0, 2))
    converse(before[0])
    moved = scene.udp()
    converse([moved])
    scene.update(scene.having(0))
    converse(before[0])


def test_a_nat_gets_its_replies_whatever_the_ports_and_sizes(scene):
    scene.start("nat")
    talks = [scene.udp(to=RANDOM, size=size) for size in (8, 4000) for _ in range(20)]
    for port in [next(_ports) for _ in range(20)]:
        openers = (scene.udp, scene.tcp)
        talks += [opener(source=each, port=port) for opener in openers for each in (CLIENT, OTHER)]
    assert {each.seen_as[0] for each in talks} == {PUBLIC}
    before = scene.holders("nat", talks)
    assert before[0] and before[1]
    # From here on, no hash leads to the first instance.
    scene.drain("nat-in")
    converse(talks)
    converse(talks[:40], size=4000)
    assert scene.holders("nat", talks) == before
    scene.ping()

    scene.servers[SERVER, RANDOM].close()
    for each in talks[:40]:
        each.client.send(b"anyone?")
        with pytest.raises(ConnectionRefusedError):
            each.client.recv(100)


def test_no_reply_goes_to_the_wrong_client_when_two_nats_pick_one_port(scene):
    scene.start("nat")
    scene.drain("nat-in2")
    first = scene.udp()
    scene.drain("nat-in2", False)
    scene.drain("nat-in")
    second = scene.client(source=OTHER, port=first.port)
    for dropped, size in enumerate((8, 4000), 1):
        second.send(bytes(size))
        until(lambda: scene.counted(Counter.COLLIDED) == dropped)  # noqa: B023
    converse([first])
    # The second instance still has the port, for the other client.
    scene.down("nat-in")
    first.server.sendto(b"secret", first.seen_as)
    until(lambda: scene.counted(Counter.COLLIDED) == 3)
    assert silent(second)


def test_a_full_zone_stops_a_nat_but_not_a_firewall(scene):
    scene.start("fw", size=4)
    talks = scene.mixed(20)
    converse(talks)
    first, second, _ = scene.holders("fw", talks)
    assert first and second and not first & second

    scene.start("nat", size=4)
    talks = [scene.udp(to=RANDOM) for _ in range(4)]
    scene.client(to=RANDOM).send(b"one too many")
    until(lambda: scene.counted(Counter.UNJUDGED))
    assert silent(talks[0].server)
    converse(talks)


def test_the_pings_between_two_hosts_keep_together_in_fragments_too(scene):
    scene.start("fw")
    sources = [f"fd00:7::{number}" for number in range(1, 13)]
    added = [f"{each}/128 dev {END_DEVICE}" for each in sources]
    scene.lab.client.namespace.ip(f"address add {each}" for each in added)
    scene.stack.callback(scene.lab.client.namespace.ip, [f"address del {each}" for each in added])
    before, used = instances.loads(scene.switch, scene.change.record), set()
    for source in sources:
        scene.ping(source, str(scene.lab.target(Family.IPV6)))
        scene.switch.settle()
        after = instances.loads(scene.switch, scene.change.record)
        # The ends may resolve each other meanwhile, with a packet or two.
        gains = {name: after[name].packets - before[name].packets for name in after}
        assert max(gains.values()) >= 10
        used.add(max(gains, key=gains.get))
        before = after
    assert used == {"fw-in", "fw-in2"}


def test_without_the_plugin_a_nat_drops_fragments(scene):
    scene.start("nat", host=Host(plugin=False))
    talk = scene.udp()
    talk.client.send(bytes(4000))
    until(lambda: scene.counted(Counter.FRAGMENTS_DROPPED) == 3)
    converse([talk])


@pytest.mark.parametrize("declared", [True, False])
def test_routers_with_macs_of_their_own(scene, declared):
    lab = scene.lab
    [nat] = lab.variant(only=["nat"]).policy.functions
    sides = (nat.sides.ingress[0], nat.sides.egress[0])
    for number, each in enumerate(lab.instances["nat"][1:], 1):
        usual = [f"link set dev {side.name} address {side.mac}" for side in sides]
        each.namespace.ip(line.replace("02:6e", f"02:0{number}") for line in usual)
        scene.stack.callback(each.namespace.ip, usual)
    scene.stack.callback(lab.forget_neighbours)
    scene.start("nat")
    if not declared:
        ingress, egress = ((replace(each, mac=None),) for each in sides)
        unknown = replace(nat, sides=replace(nat.sides, ingress=ingress, egress=egress))
        lab.apply(replace(scene.chain, policy=replace(scene.chain.policy, functions=(unknown,))))
    lab.forget_neighbours()
    ends = {"source": str(lab.client.address(Family.IPV6)), "server": str(lab.target(Family.IPV6))}

    def opened():
        talks = [scene.udp(**each) for each in ({}, ends) for _ in range(20)]
        converse(talks)
        return [bool(each) for each in scene.holders("nat", talks)]

    assert opened() == [True, True, False]
    scene.down("nat-in", "nat-in2")
    assert opened() == [False, False, True]
    lab.forget_neighbours()
    assert opened() == [False, False, True]


def test_the_whole_chain_fits_the_datapath(scene):
    scene.start("nat", "fw", "ids", authoritative=["nat", "fw"])
    talks = [*scene.mixed(20), scene.udp(size=4000)]
    converse(talks)
    converse(talks[-1:], size=4000)
    scene.ping()


def test_offload_comes_before_the_choice_of_an_instance(scene):
    scene.start("nat", authoritative=["nat"])
    # The switch learns the client's MAC from this one, which stays with an instance.
    first = scene.udp()
    converse([first])
    scene.switch.settle()
    talks = [*scene.mixed(20), scene.udp(size=4000)]
    converse([first, *talks])
    converse(talks[-1:], size=4000)
    scene.ping()
    assert scene.counted(Counter.OFFLOADED) > 100
    assert not any(scene.holders("nat", talks))


@pytest.mark.parametrize("failure", ["hang", "kill"])
def test_each_reader_sees_whole_connections_behind_a_window_of_its_own(scene, failure):
    scene.start("ids")
    readers = scene.lab.instances["ids"]

    def plant():
        scene.lab.clear_alerts()
        talks = [scene.tcp() for _ in range(30)]
        for each in talks:
            for half in (b"plan", b"ted"):
                each.client.send(half)
                assert each.server.recv(100) == half
            converse([each])
            each.client.close()
            each.server.close()
        ports = {each.port for each in talks}
        until(lambda: ports <= {each.source_port for each in scene.lab.alerts()})
        return [bool(ports & {a.source_port for a in each.ids.alerts()}) for each in readers]

    assert plant() == [True, True]
    scene.drain("ids-in2")
    stalled = scene.udp()
    scene.drain("ids-in2", False)
    getattr(readers[0], failure)()
    mirrored = scene.counted(Counter.MIRRORED)
    for _ in range(100):
        stalled.client.send(b"held")
    until(lambda: scene.counted(Counter.MIRRORED) >= mirrored + 100)
    scene.down("ids-in")
    assert plant() == [False, True]
    passed = 0
    while not silent(stalled.server):
        passed += 1
    assert 0 < passed <= 64
    stalled.forth()

    readers[0].revive()
    with control.connect(scene.switch) as plugin:
        until(lambda: not plugin.counters(scene.change.record.apps["ids/window"].base)["held"])
    assert silent(stalled.server)
    scene.down("ids-in", down=False)
    assert plant() == [True, True]


def test_a_drain_outlives_the_switch_and_a_lost_port_is_an_instance_down(scene):
    scene.start("fw")
    scene.drain("fw-in2")
    scene.lab.vswitch.restart()
    scene.update(scene.chain)
    talks = scene.mixed(15)
    assert scene.holders("fw", talks) == [set(talks), set(), set()]

    scene.switch.vsctl("del-port", "fw-out")
    scene.update(scene.chain)
    states = instances.states(scene.switch, "many")
    assert [str(each) for each in states.values()] == ["down", "draining", "up"]
    talks = scene.mixed(15)
    converse(talks)
    assert scene.holders("fw", talks)[2] == set(talks)
