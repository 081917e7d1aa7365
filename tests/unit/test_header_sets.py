"""Sets, covers and flat tables, each against `trace` or another slow and obvious twin."""

from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nfp_analyzer.behaviour import Accept, Drop
from nfp_analyzer.cover import TooComplexError, cover, masks
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Field
from nfp_analyzer.flatten import FLAGS, Raise, Undecided, flatten
from nfp_analyzer.match import contains, fits, ranges
from nfp_analyzer.match_syntax import parse_match, parse_packet
from nfp_analyzer.notation import spell
from nfp_analyzer.outcomes import Fate, Outcomes
from nfp_analyzer.space import Space
from random_rules import Dialect, boundary_packets, random_rules
from traced import HERE, function, outcome

SPACE = Space()
BYTE_RANGES = st.lists(
    st.lists(st.integers(0, 255), min_size=2, max_size=2).map(sorted), max_size=6
)


def matching(*texts):
    return SPACE.matching(match for text in texts for match in parse_match(text, HERE))


def covered(entries, packet):
    for cube, index in entries:
        if all(packet.get(field, 0) & mask == value for field, value, mask in cube):
            return index
    return None


def sampled(folder, seed, dialect, count=60):
    rng = Random(seed)
    rules = random_rules(rng, dialect)
    packets = [parse_packet(each, HERE) for each in boundary_packets(rng, rules, count)]
    return function(folder, rules.text), packets


@settings(derandomize=True, max_examples=40, deadline=None)
@given(BYTE_RANGES, st.sampled_from([Field.NW_TTL, Field.TCP_FLAGS]))
def test_masks_and_diagrams_hold_exactly_their_ranges(parts, field):
    values = ranges(map(tuple, parts))
    found = masks(field, values)
    for value in range(256):
        assert any(value & bits.mask == bits.value for bits in found) == contains(values, value)
    each = [SPACE.having(field, value) for value in range(256) if contains(values, value)]
    assert SPACE.within(field, values) == SPACE.union(each)


def test_a_complement_takes_no_more_cubes_than_its_set():
    entries = cover(SPACE, [matching("ip") & ~matching("ip,nw_src=10.1.2.3")], 8)
    assert [(spell(cube), index) for cube, index in entries] == [
        (["ip,nw_src=10.1.2.3"], None),
        (["ip"], 0),
    ]


def test_a_cover_past_its_limit_is_refused():
    hosts = matching(*(f"ip,nw_src=10.0.{n}.{n}" for n in range(40)))
    with pytest.raises(TooComplexError):
        cover(SPACE, [hosts], 32)


@pytest.mark.parametrize("seed", range(12))
def test_sets_and_their_covers_agree_with_trace(tmp_path, seed):
    tables = ("raw", "mangle", "nat", "filter") if seed % 3 else ("filter",)
    fw, packets = sampled(tmp_path, seed, Dialect(4 + seed % 2 * 2, tables, effects=True))
    outcomes = Outcomes(SPACE, fw.behaviour)
    accepted, dropped = outcomes.may(Fate.ACCEPTED), outcomes.may(Fate.DROPPED)
    for packet in packets:
        if packet[Field.CT_STATE] == 0:
            verdict = outcome(fw, packet).split()[0]
            fates = SPACE.holds(accepted, packet), SPACE.holds(dropped, packet)
            assert fates == (verdict == "accept", verdict == "drop"), packet

    rules = list(fw.behaviour.rules())
    sets = [SPACE.matching(rule.matches) for rule in Random(seed).sample(rules, 3)]
    entries = cover(SPACE, sets, 1 << 20)
    for packet in packets:
        first = next((i for i, each in enumerate(sets) if SPACE.holds(each, packet)), None)
        assert covered(entries, packet) == first


def searched(flat, packet, flags=0):
    for entry in flat.entries:
        if fits(entry.match, packet) and not flags & entry.down:
            if isinstance(entry.result, Raise):
                return searched(flat, packet, flags | entry.result.flag)
            return entry.result
    return Accept()


@pytest.mark.parametrize("seed", range(40))
def test_a_flat_table_gives_the_verdicts_of_its_chains(tmp_path, seed):
    fw, packets = sampled(tmp_path, seed, Dialect(effects=True), 40)
    flat = flatten(fw.behaviour.tables[0], verdicts_only=True)
    for packet in packets:
        dropped = isinstance(searched(flat, packet), Drop)
        assert outcome(fw, packet) == ("drop" if dropped else "accept"), packet


def table(folder, lines):
    return function(folder, "\n".join(["*filter", *lines, "COMMIT\n"])).behaviour.tables[0]


def test_an_unknown_jump_leaves_undecided_only_what_its_chain_would_decide(tmp_path):
    lines = [":c - [0:0]", "-A FORWARD -m limit --limit 1/s -j c", "-A c -p udp -j DROP"]
    flat = flatten(table(tmp_path, lines), verdicts_only=True)
    assert searched(flat, parse_packet("udp", HERE)) == Undecided()
    assert searched(flat, parse_packet("tcp", HERE)) == Accept()


def test_returns_past_the_last_flag_are_undecided(tmp_path):
    lines = [":c - [0:0]", "-A c -p udp -j RETURN", "-A c -j DROP"]
    lines += [f"-A FORWARD -s 10.0.0.{n} -j c" for n in range(FLAGS + 1)]
    flat = flatten(table(tmp_path, lines))
    results = [searched(flat, parse_packet(f"udp,nw_src=10.0.0.{n}", HERE)) for n in (0, FLAGS)]
    assert results == [Accept(), Undecided()]


def test_chains_that_multiply_are_refused_at_once(tmp_path):
    lines = [f":c{n} - [0:0]" for n in range(13)] + ["-A FORWARD -j c0", "-A c12 -p udp -j DROP"]
    lines += [f"-A c{n} -j c{n + 1}" for n in range(12) for _ in range(8)]
    with pytest.raises(InputError, match="once jumps are followed"):
        flatten(table(tmp_path, lines))


def test_a_family_without_rules_is_never_sure(tmp_path):
    behaviour = function(tmp_path, "*filter\n:FORWARD DROP [0:0]\nCOMMIT\n").behaviour
    assert Outcomes(SPACE, behaviour).may(Fate.ACCEPTED) == matching("ipv6")
    assert Outcomes(SPACE, replace(behaviour, tables=())).may(Fate.DROPPED) == matching("ipv6")
