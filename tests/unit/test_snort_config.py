"""Variables and includes from snort.conf, snort.lua and suricata.yaml."""

from pathlib import Path

import pytest

from nfp_analyzer import formats
from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Function
from sfc_nfp import chainfile
from traced import outcome

RULE = "drop tcp any any -> $HOME_NET $WEB (sid:1;)\n"
PACKETS = [f"tcp,nw_dst=10.{net}.0.5,tp_dst={port}" for net, port in ((1, 80), (1, 82), (2, 81))]
DEFAULTS = """\
RULE_PATH = '../rules'  -- HOME_NET = 'any'
WEB = [[
    80
]] .. ' 81'
default_variables = {
    nets = { HOME_NET = HOME_NET }, ports = { ['WEB'] = WEB }; paths = { RULE_PATH = RULE_PATH },
}
"""
LUA = """\
HOME_NET = "10.1.0.0/16"
--[==[ HOME_NET = 'any' ]] ]==]
{}
include 'defaults.lua'
ips = {{ variables = default_variables, rules = [[
    include $RULE_PATH/a.rules
]] }}
{}
if ( tweaks ~= nil ) then
    include(tweaks .. '.lua')
end
"""
CONFIGS = {
    "snort.conf": "ipvar HOME_NET 10.1.0.0/16\nportvar WEB [80,81]\nvar BASE ..\n"
    "var RULE_PATH $BASE/rules\ninclude classification.config\ninclude $RULE_PATH/a.rules\n",
    "snort.lua": LUA.format("", ""),
    "suricata.yaml": '%YAML 1.1\n---\nvars:\n  address-groups:\n    HOME_NET: "[10.1.0.0/16]"\n'
    "  port-groups:\n    WEB: [80, 81]\ndefault-rule-path: ../rules\n"
    "rule-files:\n  - a.rules\n",
}


def load(folder: Path, name: str, text: str, more: str = "") -> Function:
    files = {
        f"etc/{name}": text,
        "etc/defaults.lua": DEFAULTS,
        "rules/a.rules": "include b.rules\n",
        "rules/b.rules": RULE,
        "chain.yaml": f"name: c\nfunctions: [{{name: f, kind: snort, config: etc/{name}{more}}}]",
    }
    for path, content in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(content)
    return chainfile.load(folder / "chain.yaml").policy.functions[0]


def verdicts(ids: Function) -> str:
    return " ".join(outcome(ids, each) for each in PACKETS)


@pytest.mark.parametrize("name", CONFIGS)
def test_each_configuration_gives_the_same_rules(name: str, tmp_path: Path) -> None:
    for more in ("", ", rules: rules/b.rules"):
        ids = load(tmp_path, name, CONFIGS[name], more)
        assert ids.behaviour
        assert (verdicts(ids), ids.behaviour.rule_count) == ("drop accept accept", 1)
    assert formats.detect(tmp_path / "etc" / name) == "snort"
    ids = load(tmp_path, name, CONFIGS[name], ", vars: {HOME_NET: 10.2.0.0/16}")
    assert verdicts(ids) == "accept accept drop"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("HOME_NET = HOME_NET .. ' 10.2.0.0/16'", "", "drop accept drop"),
        ("", "HOME_NET = 'any'", "drop accept accept"),
        ("", "default_variables.ports.WEB = 82", "accept drop accept"),
        ("HOME_NET = os.getenv('NET') or 'any'", "", "unknown accept unknown"),
        ("if x then HOME_NET = 'any' end", "", "unknown accept unknown"),
        ("function f() HOME_NET = 'any' end HOME_NET = '::1' f()", "", "unknown accept unknown"),
        ("x, HOME_NET = 1, 'any'", "", "unknown accept unknown"),
        ("", "change(default_variables)", "unknown unknown unknown"),
        ("", "ips.include = pick()", "unknown unknown unknown"),
        ("", "include('absent.lua')", "unknown unknown unknown"),
        ("", "for i = 1, 2 do dofile(i) end", "unknown unknown unknown"),
        ("", "normalizer = { }", "drop accept accept"),
        ("", "normalizer = { tcp = { block = true } }", "drop unknown unknown"),
        ("", "smtp = { xlink2state = 'alert' }", "drop accept accept"),
        ("", "smtp = { xlink2state = 'drop' }", "drop unknown unknown"),
        ("", "stream = { drop_stale_packets = true }", "drop unknown unknown"),
        (
            "",
            "file_id = { file_policy = { { use = { verdict = 'block' } } } }",
            "unknown " * 2 + "unknown",
        ),
        ("", "rate_filter = { { new_action = 'drop' } }", "unknown unknown unknown"),
    ],
)
def test_lua_is_read_and_never_run(before: str, after: str, expected: str, tmp_path: Path) -> None:
    witness = tmp_path / "ran"
    text = LUA.format(f"io.open('{witness}', 'w'):close()\n{before}", after)
    assert verdicts(load(tmp_path, "snort.lua", text)) == expected
    assert not witness.exists()


def test_an_include_that_is_not_there_is_unknown(tmp_path: Path) -> None:
    text = "include /nowhere/b.rules\nipvar HOME_NET 10.1.0.0/16\nportvar WEB 80\n"
    assert verdicts(load(tmp_path, "snort.conf", text)) == "unknown unknown unknown"
    ids = load(tmp_path, "snort.conf", text, ", rules: rules/b.rules")
    assert verdicts(ids) == "drop accept accept"
    assert load(tmp_path, "snort.conf", text, ", mode: tap").role == "ids"


@pytest.mark.parametrize(
    ("name", "more", "expected"),
    [
        ("suricata.yaml", "  - absent.rules", "unknown unknown unknown"),
        ("suricata.yaml", "exception-policy: auto", "drop accept accept"),
        ("suricata.yaml", "stream: {midstream-policy: drop-flow}", "drop unknown unknown"),
        ("suricata.yaml", "threshold-file: limits.config", "drop unknown unknown"),
        ("snort.conf", "preprocessor smtp: xlink2state { enabled }", "drop accept accept"),
        ("snort.conf", "preprocessor smtp: xlink2state { enabled drop }", "drop unknown unknown"),
    ],
)
def test_settings_that_drop(name: str, more: str, expected: str, tmp_path: Path) -> None:
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/limits.config").write_text("rate_filter sig_id 1, new_action drop\n")
    assert verdicts(load(tmp_path, name, CONFIGS[name] + more)) == expected


@pytest.mark.parametrize(
    ("name", "more", "expected"),
    [
        ("snort.lua", "", "accept accept"),
        ("snort.lua", "udp = { vxlan_ports = '4789 8472' }", "unknown accept"),
        ("snort.lua", "udp = { deep_teredo_inspection = false }", "accept accept"),
        ("snort.lua", "udp = { deep_teredo_inspection = true }", "unknown unknown"),
        ("suricata.yaml", "", "unknown unknown"),
        ("suricata.yaml", "decoder: {teredo: {ports: $TEREDO_PORTS}}", "accept accept"),
        (
            "suricata.yaml",
            "decoder: {teredo: {enabled: no}, vxlan: {ports: [8472, 1]}}",
            "unknown accept",
        ),
        ("suricata.yaml", "decoder: {teredo: {ports: '[1, 8472]'}}", "unknown accept"),
    ],
)
def test_tunnels_are_where_the_engine_looks(
    name: str, more: str, expected: str, tmp_path: Path
) -> None:
    ids = load(tmp_path, name, CONFIGS[name] + more)
    assert " ".join(outcome(ids, f"udp,tp_dst={port}") for port in (8472, 9)) == expected


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("snort.conf", "include snort.conf", "loop"),
        ("snort.lua", "include 'snort.lua'", "loop"),
        ("snort.lua", "HOME_NET = 'any", "not closed"),
        ("snort.lua", "ips = { a = 1 b = 2 }", "expected ','"),
        ("snort.lua", "if a then", "no end"),
        ("snort.lua", "a = " + "{" * 99, "limit"),
        ("snort.lua", "a = 'aa' " + "a = a .. a " * 30, "limit"),
        ("snort.lua", "ips = { rules = 'drop tcp any any -> any 1 (sid:1' }", "missing"),
        ("suricata.yaml", "vars: a: b", "not allowed"),
        ("suricata.yaml", "vars: " + "[" * 99, "limit"),
        ("suricata.yaml", "include: suricata.yaml", "loop"),
    ],
)
def test_damage_names_its_line(name: str, text: str, cause: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=f"{name}:2: .*{cause}"):
        load(tmp_path, name, f"\n{text}")
