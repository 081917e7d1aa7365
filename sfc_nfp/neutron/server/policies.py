"""The default policy: a project's members write and its readers read."""

from neutron_lib.policy import rules
from oslo_policy import policy

_WRITE, _READ = rules.ADMIN_OR_PROJECT_MEMBER, rules.ADMIN_OR_PROJECT_READER
_PROFILES, _PLANS = "/sfc/vnf_profiles", "/sfc/port_chain_plans"
_METHODS = {"create": "POST", "get": "GET", "update": "PUT", "delete": "DELETE"}
_RULES = (
    ("create_vnf_profile", _WRITE, _PROFILES, "Create a VNF profile"),
    (
        "create_vnf_profile:authoritative",
        rules.ADMIN,
        _PROFILES,
        "Create a profile whose rules the shared switch may run in the function's place",
    ),
    ("get_vnf_profile", _READ, _PROFILES, "Read VNF profiles, with their rule files"),
    ("update_vnf_profile", _WRITE, _PROFILES, "Update a VNF profile"),
    (
        "update_vnf_profile:authoritative",
        rules.ADMIN,
        _PROFILES,
        "Make a profile authoritative, or change the kind, settings or files of one that is",
    ),
    ("delete_vnf_profile", _WRITE, _PROFILES, "Delete a VNF profile"),
    ("get_port_chain_plan", _READ, _PLANS, "Read the plans of port chains"),
    ("update_port_chain_plan", _WRITE, _PLANS, "Set how a port chain is planned"),
    (
        "update_port_chain_plan:shadow",
        _WRITE,
        _PLANS,
        "Start or end a plan's trial, which runs a process on a compute host",
    ),
    (
        "update_sfc_resource",
        _WRITE,
        "/sfc/{collection}",
        "Create, update or delete any of networking-sfc's resources, if its own rule allows it too",
    ),
)


def list_rules() -> list[policy.DocumentedRuleDefault]:
    """The `neutron.policies` and `oslo.policy.policies` entry points."""
    listed = []
    for name, check, path, text in _RULES:
        method = _METHODS[name.partition("_")[0]]
        operation = {"method": method, "path": path if method == "POST" else path + "/{id}"}
        listed.append(
            policy.DocumentedRuleDefault(name, check, text, [operation], scope_types=["project"])
        )
    return listed
