"""A chain loads from the files that it read as it did from the disk."""

import shutil
from pathlib import Path

import pytest

from nfp_analyzer import source
from nfp_analyzer.errors import InputError
from nfp_analyzer.source import Files
from sfc_nfp import chainfile

ROOT = Path(__file__).parents[2]
FOLDERS = [path.parent for path in sorted(ROOT.glob("examples/*/chain.yaml"))]
FOLDERS.append(ROOT / "tests/cases/ipset-nomatch")

TREE = {
    "site/chain.yaml": "name: c\nfunctions:\n- {name: fw, kind: nftables, rules: fw.nft}\n"
    "- {name: dpi, kind: ids}\n",
    "site/fw.nft": "table ip t {\nchain f {\ntype filter hook forward priority 0;\n"
    'include "../rules.d/*.nft"\n}\n}\n',
    "rules.d/a.nft": "tcp dport 22 drop\n",
    "rules.d/b.nft": "tcp dport 23 drop\n",
    "rules.d/.hidden.nft": "tcp dport 24 drop\n",
}


@pytest.fixture
def path(tmp_path: Path) -> Path:
    for name, text in TREE.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "site/chain.yaml"


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_chain_loads_the_same_once_its_files_are_gone(folder: Path, tmp_path: Path) -> None:
    path = shutil.copytree(folder, tmp_path / "copy") / "chain.yaml"
    chain = chainfile.load(path)
    shutil.rmtree(path.parent)
    again = chainfile.load(path, files=chain.files)
    assert again == chain
    assert again.files == chain.files


def test_a_listing_is_saved_and_its_change_is_seen(path: Path, tmp_path: Path) -> None:
    chain = chainfile.load(path)
    assert [each.name for each in chain.deployments["fw"].sources] == ["fw.nft", "a.nft", "b.nft"]
    assert chain.files.changed() == []
    (tmp_path / "rules.d/c.nft").write_text("tcp dport 25 drop\n")
    (tmp_path / "rules.d/a.nft").write_text("tcp dport 26 drop\n")
    assert [each.name for each in chain.files.changed()] == ["a.nft", "site"]
    assert chainfile.load(path, files=chain.files) == chain != chainfile.load(path)


def test_contents_alone_stand_for_a_disk(path: Path, tmp_path: Path) -> None:
    chain = chainfile.load(path)
    shutil.rmtree(tmp_path / "rules.d")
    bundle = Files({tmp_path / name: text.encode() for name, text in TREE.items()})
    assert chainfile.load(path, files=bundle) == chain


def test_a_saved_set_never_falls_back_on_the_disk(path: Path) -> None:
    with pytest.raises(InputError, match=r"chain\.yaml:3: .*fw\.nft: it is not among the saved"):
        chainfile.load(path, files=Files({path: path.read_bytes()}))


def test_a_replaced_file_is_read_under_its_own_name(path: Path) -> None:
    before = chainfile.load(path)
    rules = before.deployments["fw"].sources[1]
    replaced = {rules: b"udp dport 53 drop\n"}
    from_saved = chainfile.load(path, files=before.files, replaced=replaced)
    from_disk = chainfile.load(path, replaced=replaced)
    rules.write_bytes(replaced[rules])
    assert from_saved == from_disk == chainfile.load(path) != before


def test_all_files_together_have_a_limit(path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(source, "MAX_TOTAL_BYTES", len(TREE["site/chain.yaml"]) + 10)
    with pytest.raises(InputError, match=r"fw\.nft: the files hold more than the limit"):
        chainfile.load(path)


def test_rules_that_functions_share_are_read_once(path: Path) -> None:
    more = (
        "- {name: twin, kind: nftables, rules: fw.nft}\n"
        "- {name: other, kind: nftables, rules: fw.nft, interfaces: {ingress: a, egress: b}}\n"
    )
    path.write_text(path.read_text() + more)
    chain = chainfile.load(path)
    first, _, twin, other = (each.behaviour for each in chain.policy.functions)
    assert twin is first is not other
    assert len(chain.deployments["twin"].sources) == 3
    assert chain.deployments["twin"].sources == chain.deployments["fw"].sources
