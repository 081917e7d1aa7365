"""The chains in OpenDaylight. Each is a mapping in the YANG model's JSON, as `model` makes it."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

from nfp_analyzer.errors import InputError
from sfc_nfp.odl.restconf import Busy, Missing, Restconf
from sfc_nfp.settings import Settings

CHAINS = "data/sfc-nfp:chains"
_CHECK_SECONDS = 90
_POLL = 0.02

Status = dict[str, Any]
"""The model's container: `state`, `reason`, `revision`, and a `switch` list."""


@dataclass(frozen=True, slots=True)
class Client:
    """Its methods raise `restconf.Refused` or `restconf.Unreachable`."""

    restconf: Restconf

    @classmethod
    def of(cls, settings: Settings, url: str = "") -> Self:
        if not (url := url or settings.odl_url):
            raise InputError("set odl_url in [sfc_nfp]")
        if not settings.odl_password:
            raise InputError("set odl_password in [sfc_nfp], or OS_SFC_NFP__ODL_PASSWORD")
        login = settings.odl_username, settings.odl_password
        return cls(Restconf(url, *login, settings.odl_ca_file))

    def put(self, *chains: Mapping[str, Any]) -> None:
        """All or none. When it returns they are stored, and their status is about them."""
        deadline = time.monotonic() + _CHECK_SECONDS
        while True:
            try:
                return self._write(chains)
            except Busy:
                if time.monotonic() > deadline:
                    raise
                time.sleep(10 * _POLL)

    def delete(self, name: str) -> bool:
        """Whether it was there."""
        with suppress(Missing):
            self.restconf.request("DELETE", _path(name))
            return True
        return False

    def chains(self) -> dict[str, dict[str, Any]]:
        """The stored configurations, by name."""
        return {each["name"]: each for each in self._list("config")}

    def statuses(self) -> dict[str, Status]:
        return {each["name"]: each["status"] for each in self._list("nonconfig")}

    def status(self, name: str) -> Status | None:
        """None if it is neither stored nor in a switch."""
        with suppress(Missing):
            answer = self.restconf.request("GET", f"{_path(name)}/status?content=nonconfig")
            status: Status = answer["sfc-nfp:status"]
            return status
        return None

    def settled(self, name: str, seconds: float) -> Status | None:
        """Its status once that is no longer PENDING or DELETING, or after that long."""
        deadline = time.monotonic() + seconds
        while True:
            status = self.status(name)
            moving = status and status["state"] in ("PENDING", "DELETING")
            if not moving or time.monotonic() > deadline:
                return status
            time.sleep(_POLL)

    def plan(self, chain: Mapping[str, Any]) -> dict[str, Any]:
        return self.restconf.call("sfc-nfp:plan", {"chain": chain})

    def _write(self, chains: tuple[Mapping[str, Any], ...]) -> None:
        if len(chains) == 1:
            self.restconf.request("PUT", _path(chains[0]["name"]), {"sfc-nfp:chain": chains})
            return
        edits = [
            {
                "edit-id": each["name"],
                "operation": "replace",
                "target": _path(each["name"]).removeprefix("data"),
                "value": {"sfc-nfp:chain": [each]},
            }
            for each in chains
        ]
        self.restconf.patch("data", edits)

    def _list(self, content: str) -> list[dict[str, Any]]:
        with suppress(Missing):
            answer = self.restconf.request("GET", f"{CHAINS}?content={content}")
            return list(answer["sfc-nfp:chains"].get("chain", ()))
        return []


def _path(name: str) -> str:
    return f"{CHAINS}/chain={quote(name, safe='')}"
