"""Aggregation and layering change no packet's fate, by equality of BDDs."""

from random import Random

import pytest

from nfp_analyzer.aggregate import Line, aggregate
from nfp_analyzer.fields import Family, Field
from nfp_analyzer.layers import ROOT, Call, Unsettled, layered
from nfp_analyzer.match import ranges
from nfp_analyzer.outcomes import Fate, Outcomes
from nfp_analyzer.space import Space
from nfp_analyzer.walk import End
from random_rules import Dialect, random_rules
from sfc_nfp.cli.main import main
from sfc_nfp.openflow import standalone
from traced import function

FIELDS = (Field.NW_SRC, Field.NW_DST, Field.TP_DST)


@pytest.fixture(scope="module")
def space():
    return Space()


def firsts(space, lines):
    """Each line, with the headers for which it is the first that fits."""
    rest = space.all
    for line in lines:
        matched = space.matching([line.match])
        yield line, rest & matched
        rest &= ~matched


def results(space, lines, holding):
    found = {}
    for line, headers in firsts(space, [each for each in lines if each.guard in holding]):
        if headers.satisfiable():
            found[line.result] = found.get(line.result, space.none) | headers
    return found


@pytest.mark.parametrize("seed", range(25))
def test_every_packet_keeps_its_result(space, seed):
    rng = Random(seed)

    def values():
        lows = rng.choices(range(10), k=rng.choice((1, 1, 2)))
        return ranges((low, low + rng.choice((0, 0, 3))) for low in lows)

    lines = [
        Line(
            {field: values() for field in rng.sample(FIELDS, rng.choice((2, 2, 3)))},
            rng.choice("aab"),
            rng.choice([None] * 4 + ["guarded"]),
        )
        for _ in range(120)
    ]
    shorter = aggregate(lines)
    assert len(shorter) < len(lines)
    for holding in ([None], [None, "guarded"]):
        assert results(space, shorter, holding) == results(space, lines, holding)


def ends(space, table, name):
    """The headers that may reach each end of a chain."""
    live, found = space.all, dict.fromkeys(End, space.none)
    for layer in table.chains[name]:
        entering = live
        for (_, result, _), fitting in firsts(space, layer):
            headers, back = entering & fitting, space.none
            if isinstance(result, Call):
                inner = ends(space, table, result.chain)
                back = space.none if result.goto else inner.pop(End.RETURN)
            else:
                inner = {result.end: space.all}
            for end, each in inner.items():
                found[end] |= headers & each
            if result.sure:
                live &= ~headers | back
    found[End.RETURN] |= live
    return found


@pytest.mark.parametrize("seed", range(20))
def test_layers_accept_and_drop_what_the_rules_may(space, tmp_path, seed):
    rng = Random(seed)
    text = "\n".join(
        line.replace(" -j ", " -m limit -j ").replace(" -g ", " -m limit -g ")
        if rng.random() < seed % 2 * 0.3
        else line
        for line in random_rules(rng, Dialect(effects=True), 40).text.split("\n")
    )
    behaviour = function(tmp_path, text).behaviour
    (table,) = layered(behaviour)
    found, fates = ends(space, table, ROOT), Outcomes(space, behaviour)
    known = space.having(Field.FAMILY, Family.IPV4)
    assert (found[End.ACCEPT] | found[End.RETURN]) & known == fates.may(Fate.ACCEPTED) & known
    assert found[End.DROP] == fates.may(Fate.DROPPED) & known


def filtering(folder, *lines):
    return function(folder, "\n".join(["*filter", ":FORWARD DROP", *lines, "COMMIT\n"])).behaviour


def flows(folder, *rules):
    """How many the rules take, beyond those of one plain rule."""
    counts = (
        len(standalone.program(filtering(folder, *(f"-A FORWARD {r} -j ACCEPT" for r in each))))
        for each in (rules, ["-s 10.0.0.1"])
    )
    return next(counts) - next(counts) + 1


def test_dead_rules_and_neighbours_take_no_flows(tmp_path):
    assert flows(tmp_path, *(f"-s 10.0.{n}.0/24" for n in range(256)), "-s 10.0.9.9 -p tcp") == 1


def test_a_product_of_rules_is_a_conjunction(tmp_path):
    odd = range(1, 40, 2)
    assert flows(tmp_path, *(f"-s 10.0.0.{a} -d 10.1.0.{b}" for a in odd for b in odd)) == 41


@pytest.mark.parametrize("rule", ["! -p tcp", "-m ttl --ttl-gt 5", "-p icmp ! --icmp-type 8"])
def test_maskless_fields_take_few_flows(tmp_path, rule):
    assert flows(tmp_path, rule) <= 10


def test_a_table_that_needs_too_many_searches_is_undecided(tmp_path):
    chains = [f":c{n} -" for n in range(14)]
    jumps = [f"-A c{n} -j c{n + 1}" for n in range(13) for _ in range(2)]
    last = "-A c13 -m limit -j ACCEPT"
    (table,) = layered(filtering(tmp_path, *chains, "-A FORWARD -j c0", *jumps, last))
    assert [line.result for (line,) in table.chains[ROOT]] == [Unsettled()]


def test_compile_takes_ipsets_and_a_configuration(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {
        "fw": "*filter\n-A FORWARD -m set --match-set bad src -j DROP\nCOMMIT\n",
        "sets": "create bad hash:ip\nadd bad 10.9.9.9\n",
        "ips.rules": "drop tcp $BAD any -> any any (sid:1;)\n",
        "snort.conf": "ipvar BAD 10.9.9.9\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for arguments in ("fw --ipsets sets", "ips.rules --config snort.conf"):
        assert main(["compile", *arguments.split()]) == 0
        assert "nw_src=10.9.9.9" in capsys.readouterr().out
    assert main(["compile", "fw", "--config", "snort.conf"]) == 2
