"""Real configurations, flow dumps and filter sets, from the folder that SFC_NFP_CORPUS names."""

import os
from pathlib import Path

import pytest

from nfp_analyzer import formats
from nfp_analyzer.errors import InputError
from nfp_analyzer.function import Mode, Sides

CORPUS = Path(os.environ.get("SFC_NFP_CORPUS", ""))
DAMAGED = {"opendaylight-netvirt.flows": ":241: not a flow"}

pytestmark = pytest.mark.skipif(not CORPUS.name, reason="SFC_NFP_CORPUS is not set")


@pytest.mark.parametrize("kind", ["classbench", "haproxy", "nginx", "openflow", "openvpn"])
def test_each_file_is_recognised_and_read(kind: str) -> None:
    paths = sorted((CORPUS / kind).iterdir())
    assert paths
    for path in paths:
        assert formats.detect(path) == kind, path
        if path.name in DAMAGED:
            with pytest.raises(InputError, match=DAMAGED[path.name]):
                formats.read(kind, [path], sides=Sides(), mode=Mode.ROUTED, variables={})
        else:
            read = formats.read(kind, [path], sides=Sides(), mode=Mode.ROUTED, variables={})
            assert read.rule_count, path


@pytest.mark.parametrize(
    ("config", "rules"),
    [("snort.conf", "snort2-community.rules"), ("snort.lua", "snort3-community.rules")],
)
def test_the_stock_configuration_defines_every_variable(config: str, rules: str) -> None:
    def undefined(*names: str) -> set[str]:
        paths = [CORPUS / "snort" / name for name in names]
        read = formats.read("snort", paths, sides=Sides(), mode=Mode.BRIDGED, variables={})
        return {each for rule in read.rules() for each in rule.unknown if "not defined" in each}

    assert undefined(rules)
    assert not undefined(config, rules)
