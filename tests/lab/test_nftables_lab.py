"""The lab runs nftables functions in the kernel, and the switch takes their place."""

import json
import shutil
from pathlib import Path

import pytest

from sfc_nfp import chainfile
from sfc_nfp.chain import Deployment
from sfc_nfp.cli.main import main
from sfc_nfp.lab import nftables
from sfc_nfp.lab.namespace import Namespace

EXAMPLE = Path(__file__).parents[2] / "examples/nftables"


def test_an_offloaded_nat_and_firewall_agree(capsys: pytest.CaptureFixture[str]) -> None:
    chain = str(EXAMPLE / "chain.yaml")
    assert main(["plan", chain, "--format", "json"]) == 0
    classes = json.loads(capsys.readouterr().out)["classes"]
    assert {"nat", "fw"} in [set(each["offloaded"]) for each in classes]
    assert main(["verify", chain, "--format", "json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["differences"], report["packets"] > 100) == (0, True)
    assert report["moves"]["offload"] > 100


def test_includes_and_json_load_as_they_were_read(tmp_path: Path) -> None:
    folder = Path(shutil.copytree(EXAMPLE, tmp_path / "example"))
    (folder / "main.nft").write_bytes(b'\xef\xbb\xbfdelete table old\r\ninclude "fw.nft"\r\n')
    fw = chainfile.load(folder / "chain.yaml").policy.functions[1]
    with Namespace("fw") as space:
        nftables.load_rules(space, fw, Deployment(rules=(folder / "main.nft",)))
        listed = space.run("nft", "list", "ruleset")
        (folder / "fw.json").write_text(space.run("nft", "--json", "list", "ruleset"))
        nftables.load_rules(space, fw, Deployment(rules=(folder / "fw.json",)))
        assert "chain outbound" in listed
        assert space.run("nft", "list", "ruleset") == listed
