"""Every packet of a connection that enters a chain, at either end, enters it."""

from random import Random

import pytest

from nfp_analyzer.claims import claims
from nfp_analyzer.fields import Direction, Field, State
from nfp_analyzer.match import fits
from nfp_analyzer.match_syntax import parse_match, parse_packet
from nfp_analyzer.plan import Policy
from nfp_analyzer.trace import trace
from traced import HERE, function

OUTBOUND = "-A POSTROUTING -o eth0 -s 10.1.0.0/24 -j SNAT --to-source 192.0.2.1"
MASQUERADE = "-A POSTROUTING -o eth1 -j SNAT --to-source 192.0.2.1"
FORWARDED = "-A PREROUTING -i eth1 -d 192.0.2.1 -p tcp --dport 80 -j DNAT --to 10.9.0.5:8080"
HOSTS = ("10.1.0.5", "10.9.0.5", "192.0.2.1", "192.0.2.2", "198.51.100.7")
PORTS = (80, 8080, 1024)


def policy_of(folder, classifier, *functions):
    nats = tuple(function(folder, "\n".join(["*nat", *rules, "COMMIT\n"])) for rules in functions)
    return Policy("c", nats, parse_match(classifier, HERE))


def holds(matches, packet):
    parsed = parse_packet(packet, HERE) if isinstance(packet, str) else packet
    return any(fits(match, parsed) for match in matches)


@pytest.mark.parametrize(
    ("classifier", "rules", "reply"),
    [
        ("ip,nw_dst=10.1.0.0/24", [OUTBOUND], "udp,nw_src=198.51.100.7,nw_dst=192.0.2.1"),
        ("ip,nw_src=10.1.0.0/24", [MASQUERADE, FORWARDED], "tcp,nw_src=10.9.0.5,tp_src=8080"),
    ],
)
def test_replies_to_what_was_translated_from_the_far_side(tmp_path, classifier, rules, reply):
    policy = policy_of(tmp_path, classifier, rules)
    there, _ = claims(policy)
    assert holds(there.own, reply)
    assert not holds(there.own + there.related, "tcp,nw_src=10.7.0.1,nw_dst=10.8.0.1")
    steps = trace(policy, parse_packet(reply, HERE)).steps
    assert all("outside" not in step.text for step in steps)


def test_a_far_side_nat_does_not_take_a_whole_port_for_its_own(tmp_path):
    there, _ = claims(policy_of(tmp_path, "tcp,tp_dst=80", [OUTBOUND]))
    reply = "tcp,nw_dst=192.0.2.1,tp_dst=1024"
    assert holds(there.related, reply) and not holds(there.own, reply)


def random_rule(random):
    side, address = random.choice(["eth0", "eth1"]), random.choice(HOSTS)
    test = random.choice(["", f"-s {random.choice(HOSTS)}", f"-d {random.choice(HOSTS)}"])
    if random.random() < 0.5:
        return f"-A POSTROUTING -o {side} {test} -j SNAT --to-source {address}"
    port = random.choice(["", f":{random.choice(PORTS)}"])
    return f"-A PREROUTING -i {side} {test} -p tcp -j DNAT --to {address}{port}"


def test_the_reply_to_whatever_enters_enters_too(tmp_path):
    random, translated = Random(1), dict.fromkeys(Direction, 0)
    for _ in range(60):
        end, port = random.choice(["nw_src", "nw_dst"]), random.choice(["", ",tp_dst=80"])
        functions = ([random_rule(random) for _ in range(2)] for _ in range(2))
        policy = policy_of(tmp_path, f"tcp,{end}={random.choice(HOSTS)}{port}", *functions)
        ends = claims(policy)
        for _ in range(60):
            hosts, ports = random.choices(HOSTS, k=2), random.choices(PORTS, k=2)
            text = "tcp,nw_src={},nw_dst={},tp_src={},tp_dst={}".format(*hosts, *ports)
            way = random.choice(list(Direction))
            first = {**parse_packet(text, HERE), Field.DIRECTION: way}
            if not holds(ends[way].own + ends[way].related, first):
                continue
            left = trace(policy, first).packet
            reply = {**first, Field.CT_STATE: State.ESTABLISHED}
            for one, other in ((Field.NW_SRC, Field.NW_DST), (Field.TP_SRC, Field.TP_DST)):
                reply[one], reply[other] = left.get(other, 5000), left.get(one, 5000)
            back = ends[way.opposite]
            assert holds(back.own + back.related, reply), (policy, text, way)
            translated[way] += left[Field.NW_SRC] != first[Field.NW_SRC]
    assert min(translated.values()) > 50
