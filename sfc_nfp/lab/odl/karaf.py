"""OpenDaylight inside one of the lab's namespaces."""

import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection

from sfc_nfp.lab.namespace import Daemon, Namespace
from sfc_nfp.lab.odl import certificates
from sfc_nfp.odl import server
from sfc_nfp.odl.build import Progress, build
from sfc_nfp.odl.client import Client
from sfc_nfp.odl.restconf import Restconf, Unreachable

_START_SECONDS = 600


@dataclass(frozen=True)
class _Inside(Restconf):
    namespace: Namespace = field(kw_only=True)

    def connect(self) -> HTTPConnection:
        return self.namespace.call(super().connect)


class Karaf:
    """It is built if need be, and ends with its namespace, whose `lo` must be up."""

    daemon: Daemon

    def __init__(
        self, namespace: Namespace, options: server.Options, progress: Progress = lambda _: None
    ) -> None:
        self.namespace, self.options = namespace, options
        self._launch = server.prepare(build(progress), options)
        self.password = server.password(options)
        self._authority = certificates.authority(options)
        login = options.url, server.USER, self.password, self._authority
        self.client = Client(_Inside(*login, namespace=namespace))
        """For this process, from any namespace."""

    @property
    def settings(self) -> dict[str, str]:
        """Of [sfc_nfp], for a process that can reach it."""
        return {
            "odl_url": self.options.url,
            "odl_password": self.password,
            "odl_ca_file": self._authority,
        }

    def start(self) -> None:
        """It does not wait. The datastore is as the last run left it."""
        log, launch = self.options.home / "console.log", self._launch
        self.daemon = self.namespace.spawn(*launch.command, log=log, env=launch.environment)

    def wait_ready(self) -> None:
        self.daemon.wait_until(self._answers, _START_SECONDS)

    def stop(self, number: signal.Signals = signal.SIGKILL) -> None:
        self.daemon.stop(number, timeout=120)

    def _answers(self) -> bool:
        with suppress(Unreachable):
            self.client.statuses()
            return True
        time.sleep(0.2)
        return False
