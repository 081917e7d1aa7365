"""The parameters of the detectors and limiters."""

import pytest

from nfp_analyzer.errors import InputError
from sfc_nfp import chainfile
from sfc_nfp.kinds import _hyperscan


@pytest.fixture
def load(tmp_path):
    def function(kind, *params, symmetric=True):
        lines = ["name: c", "functions:", "  - name: f", f"    kind: {kind}"]
        lines += ["    params:"] * bool(params) + [f"      {each}" for each in params]
        (tmp_path / "chain.yaml").write_text("\n".join([*lines, f"symmetric: {symmetric}"]))
        return chainfile.load(tmp_path / "chain.yaml").policy.functions[0]

    return function


@pytest.mark.parametrize(
    ("kind", "params", "cause"),
    [
        ("dos", ["mbps: 5", "pps: 5"], "either mbps or pps"),
        ("dos", ["time: 11"], "from 0.01 to 10"),
        ("dos", ["prefix: 24"], "needs an address in `per`"),
        ("dos", ["per: [all, source]"], "give either all or"),
        ("anomaly", ["percent: 0"], "from 1 to"),
        ("vscan", ["per: source_port"], "unknown value"),
        ("vscan", ["size: 16", "ports: 16"], "cannot count"),
        ("hscan", ["size: 16"], "cannot count"),
        ("session", ["invalid: many"], "a whole number"),
        ("connlimit", ["limit: 70000"], "below `size`"),
        ("hashlimit", ["rate: 0"], "packets a second"),
        ("dpi", ["literals:", "  - ok", r"  - 'a\q'"], "write a backslash"),
        ("dpi", ["literals:", "  - ''"], "expected a pattern"),
        ("dpi", [f"literals: {'a' * 1025}"], "at most 1,024"),
        ("dpi", ["literals: ok", "regexes:", "  - fine", "  - a(b"], "missing close parenthesis"),
        ("dpi", ["regexes: a*"], "matches empty buffer"),
        ("dpi", [r"regexes: (a)\1"], "back-references"),
        ("dpi", ["regexes: (*UTF8)a"], "payloads are bytes"),
    ],
)
def test_a_wrong_parameter_is_refused_with_its_line(load, kind, params, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        load(kind, *params)
    assert refusal.value.origin.line == 5 + len(params)


def test_a_wrong_pattern_in_a_file_is_refused_with_its_line(load, tmp_path):
    (tmp_path / "patterns").write_text("# shells\r\n/bin/(ba)?sh\r\n\r\n[z-a]\r\n")
    with pytest.raises(InputError, match=r"patterns:4: not a usable pattern: range out of order"):
        load("dpi", "regexes_file: patterns")
    assert "2 patterns" in load("dpi", "literals_file: patterns").native.summary


@pytest.mark.parametrize("stopping", ["policy: discard", "redirect: honeypot"])
def test_dpi_stops_patterns_only_where_it_sees_replies(load, stopping):
    assert load("dpi", "literals: x", stopping) and load("dpi", "literals: x", symmetric=False)
    with pytest.raises(InputError, match="must see replies"):
        load("dpi", "literals: x", stopping, symmetric=False)


def test_dpi_needs_patterns_unless_it_is_the_role(load):
    assert load("dpi").native is None and load("dpi").role == "dpi"
    with pytest.raises(InputError, match="needs a pattern"):
        load("dpi", "caseless: true")


def test_patterns_that_are_too_dear_are_refused(load, tmp_path, monkeypatch):
    (tmp_path / "many").write_text("".join(f"p{each}\n" for each in range(20_001)))
    with pytest.raises(InputError, match="many:20001: more than the limit"):
        load("dpi", "literals_file: many")
    monkeypatch.setattr(_hyperscan, "SECONDS", 0)
    with pytest.raises(InputError, match="to compile"):
        load("dpi", "regexes: slow")


def test_hashlimit_is_a_meter_where_one_does_the_job(load):
    assert not load("hashlimit", "rate: 50", "per: all").native.uses
    for other in ("rate: 0.5", "per: source", "policy: alert", "syn: true", "cluster: a"):
        params = {"rate": "rate: 50", "per": "per: all", other.split(":")[0]: other}
        assert load("hashlimit", *params.values()).native.uses
