"""Neutron's API as plain documents, over the session that the `openstack` command signed in."""

from typing import Any
from urllib.parse import quote

from openstack import exceptions as sdk_exceptions
from osc_lib.exceptions import CommandError

from sfc_nfp.cli.output import printable

Resource = dict[str, Any]

PROFILES, PLANS = "sfc/vnf_profiles", "sfc/port_chain_plans"
CHAINS, GROUPS, GRAPHS = "sfc/port_chains", "sfc/port_pair_groups", "sfc/service_graphs"


class Neutron:
    def __init__(self, app: Any) -> None:
        self._proxy = app.client_manager.network

    @property
    def has_profiles(self) -> bool:
        return self._proxy.get("extensions/sfc-nfp").ok

    def list(self, collection: str, **filters: object) -> list[Resource]:
        key = collection.rpartition("/")[2]
        page = self._request("GET", collection, params=filters)
        found = page[key]
        while page[key] and (after := _next(page.get(f"{key}_links", ()))):
            page = self._request("GET", after)
            found += page[key]
        return found

    def find(self, collection: str, name_or_id: str, **more: object) -> Resource:
        found = self.list(collection, id=name_or_id, **more) if name_or_id else []
        found = found or (self.list(collection, name=name_or_id, **more) if name_or_id else [])
        if len(found) != 1:
            noun = _singular(collection).replace("_", " ")
            count = "More than one" if found else "No"
            raise CommandError(f"{count} {noun} has the name or ID {name_or_id!r}")
        return found[0]

    def show(self, collection: str, identity: str, **query: object) -> Resource:
        path = f"{collection}/{quote(identity)}"
        return self._request("GET", path, params=query)[_singular(collection)]

    def create(self, collection: str, fields: Resource) -> Resource:
        key = _singular(collection)
        return self._request("POST", collection, json={key: fields})[key]

    def update(self, collection: str, identity: str, fields: Resource) -> Resource:
        key = _singular(collection)
        return self._request("PUT", f"{collection}/{quote(identity)}", json={key: fields})[key]

    def delete(self, collection: str, identity: str) -> None:
        self._request("DELETE", f"{collection}/{quote(identity)}")

    def _request(self, method: str, path: str, **more: object) -> Any:
        response = self._proxy.request(path, method, **more)
        try:
            sdk_exceptions.raise_from_response(response)
        except sdk_exceptions.HttpException as error:
            if path.startswith((PROFILES, PLANS)) and not self.has_profiles:
                raise CommandError("This cloud does not run networking-sfc's nfp driver") from None
            raise CommandError(printable(f"{error.details} (HTTP {error.status_code})")) from None
        return response.json() if response.content else None


def _singular(collection: str) -> str:
    return collection.rpartition("/")[2].removesuffix("s")


def _next(links: Any) -> str | None:
    return next((each["href"] for each in links if each["rel"] == "next"), None)
