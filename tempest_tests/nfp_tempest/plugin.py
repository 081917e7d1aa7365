"""The `tempest.test_plugins` entry point."""

from pathlib import Path

from oslo_config import cfg
from tempest.test_discover import plugins

_AVAILABLE = cfg.BoolOpt("sfc_nfp", default=True, help="networking-sfc runs the nfp driver.")


class Plugin(plugins.TempestPlugin):
    def load_tests(self) -> tuple[str, str]:
        package = Path(__file__).parent
        return str(package), str(package.parent)

    def register_opts(self, conf: cfg.ConfigOpts) -> None:
        conf.register_opt(_AVAILABLE, group="service_available")

    def get_opt_lists(self) -> list[tuple[str, list[cfg.Opt]]]:
        return [("service_available", [_AVAILABLE])]
