"""Keystone's and Neutron's APIs, called from inside the controller's namespace."""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from typing import Any

from sfc_nfp.lab.namespace import LabError, Namespace
from sfc_nfp.lab.openstack.site import ADDRESS, AUTH_URL, KEYSTONE_PORT, NEUTRON_PORT

Resource = dict[str, Any]
PAIRS, GROUPS, CHAINS = "sfc/port_pairs", "sfc/port_pair_groups", "sfc/port_chains"
CLASSIFIERS, PROFILES, PLANS = "sfc/flow_classifiers", "sfc/vnf_profiles", "sfc/port_chain_plans"
GRAPHS = "sfc/service_graphs"
_TIMEOUT = 120


class Refused(LabError):
    def __init__(self, request: str, status: int, text: str) -> None:
        super().__init__(f"{request} gave {status}: {text}")
        self.status = status
        self.text = text


@dataclass(frozen=True, slots=True)
class Api:
    """Collections are named as in their URL: `ports`, `sfc/port_chains`."""

    namespace: Namespace
    port: int
    root: str
    token: str = ""

    def request(self, method: str, path: str, body: object = None) -> Any:
        """The decoded answer. A status of 400 or more raises `Refused`."""
        return json.loads(self.exchange(method, path, body)[1] or "null")

    def exchange(self, method: str, path: str, body: object = None) -> tuple[HTTPResponse, str]:
        headers = {"Content-Type": "application/json", "X-Auth-Token": self.token}
        with closing(HTTPConnection(ADDRESS, self.port)) as connection:
            connection.sock = self.namespace.socket()
            connection.sock.settimeout(_TIMEOUT)
            connection.sock.connect((ADDRESS, self.port))
            text = None if body is None else json.dumps(body).encode()
            connection.request(method, f"{self.root}/{path}", text, headers)
            response = connection.getresponse()
            answer = response.read().decode()
        if response.status >= 400:
            raise Refused(f"{method} {path}", response.status, answer)
        return response, answer

    def create(self, collection: str, /, **fields: object) -> Resource:
        return _only(self.request("POST", collection, {singular(collection): fields}))

    def show(self, collection: str, identity: str) -> Resource:
        return _only(self.request("GET", f"{collection}/{identity}"))

    def update(self, collection: str, identity: str, /, **fields: object) -> Resource:
        body = {singular(collection): fields}
        return _only(self.request("PUT", f"{collection}/{identity}", body))

    def delete(self, collection: str, identity: str) -> None:
        self.request("DELETE", f"{collection}/{identity}")

    def list(self, collection: str, query: str = "") -> list[Resource]:
        key = singular(collection) + "s"
        found: list[Resource] = self.request("GET", f"{collection}?{query}")[key]
        return found


@dataclass(frozen=True, slots=True)
class Project:
    """A project, and a user who is signed in to it."""

    id: str
    name: str
    """The user's."""
    password: str
    keystone: Api
    neutron: Api

    def environment(self) -> dict[str, str]:
        """For the `openstack` command. It blanks what the caller has set for another cloud."""
        return {
            **{key: "" for key in os.environ if key.startswith("OS_")},
            "OS_AUTH_URL": AUTH_URL,
            "OS_USERNAME": self.name,
            "OS_PROJECT_ID": self.id,
            "OS_PASSWORD": self.password,
            "OS_USER_DOMAIN_ID": "default",
        }


def sign_in(controller: Namespace, name: str, password: str, project_id: str = "") -> Project:
    """To that project, or else to the one that has the user's name."""
    named = {"name": name, "domain": {"id": "default"}}
    identity = {"methods": ["password"], "password": {"user": {**named, "password": password}}}
    body = {
        "auth": {
            "identity": identity,
            "scope": {"project": {"id": project_id} if project_id else named},
        }
    }
    response, answer = Api(controller, KEYSTONE_PORT, "/v3").exchange("POST", "auth/tokens", body)
    token = response.headers["X-Subject-Token"]
    return Project(
        json.loads(answer)["token"]["project"]["id"],
        name,
        password,
        Api(controller, KEYSTONE_PORT, "/v3", token),
        Api(controller, NEUTRON_PORT, "/v2.0", token),
    )


def singular(collection: str) -> str:
    return collection.rpartition("/")[2].replace("-", "_").removesuffix("s")


def _only(answer: dict[str, Resource]) -> Resource:
    [resource] = answer.values()
    return resource
