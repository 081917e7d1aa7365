"""setup.cfg names its packages one by one, and a missing one only shows in an installed wheel."""

from configparser import ConfigParser
from importlib import resources
from importlib.metadata import entry_points
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_package_is_listed():
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = set()
    for entry in config["options"]["package_dir"].strip().splitlines():
        package, folder = map(str.strip, entry.split("="))
        for marker in (ROOT / folder).rglob("__init__.py"):
            found.add(".".join((package, *marker.parent.relative_to(ROOT / folder).parts)))
    assert set(config["options"]["packages"].split()) == found


def test_examples_and_c_source_are_package_data():
    assert any(Path(str(resources.files("sfc_nfp.examples"))).rglob("*.yaml"))
    assert (resources.files("sfc_nfp.dataplane") / "meson.build").is_file()


def test_oslo_finds_the_options():
    [(group, options)] = entry_points(group="oslo.config.opts")["sfc_nfp"].load()()
    assert group == "sfc_nfp"
    assert "bridge" in {option.name for option in options}
