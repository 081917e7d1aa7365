"""/sfc/vnf_profiles."""

from typing import Any

from networking_sfc.db import sfc_db
from neutron import policy
from neutron_lib.context import Context
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from neutron_lib.db import utils as db_utils
from oslo_utils import uuidutils

from sfc_nfp.neutron import support
from sfc_nfp.neutron.server import admission, catalogue, checks, definition, errors, hints
from sfc_nfp.neutron.server.models import VnfProfile
from sfc_nfp.remote import bundle

Resource = dict[str, Any]
Fields = list[str] | None

_BEHAVIOUR = ("kind", "settings", "files")
_SHOWN = (
    *("id", "project_id", "name", "description", "port_pair_group_id"),
    *("kind", "authoritative", "settings", "file_digests"),
)


class Profiles:
    """A part of the SFC service plug-in."""

    _get_port_pair_group: Any

    def create_vnf_profile(self, context: Context, vnf_profile: Resource) -> Resource:
        given = vnf_profile["vnf_profile"]
        project_id, group_id = given["project_id"], given["port_pair_group_id"]
        if given["authoritative"]:
            policy.enforce(context, "create_vnf_profile:authoritative", {"project_id": project_id})
        with db_api.CONTEXT_READER.using(context):
            tap = self._vacant_group(context, project_id, group_id).tap_enabled
        columns = {key: given[key] for key in _SHOWN if key in given}
        columns |= checks.columns(project_id, given, tap)
        with db_api.CONTEXT_WRITER.using(context):
            self._vacant_group(context, project_id, group_id)
            row = VnfProfile(id=uuidutils.generate_uuid(), **columns)
            context.session.add(row)
            _admit(context, group_id)
            shown = _shown(row)
        hints.hint(context, groups=[group_id])
        return shown

    def update_vnf_profile(self, context: Context, id: str, vnf_profile: Resource) -> Resource:
        given = vnf_profile["vnf_profile"]
        with db_api.CONTEXT_READER.using(context):
            with_files = not given.keys().isdisjoint(_BEHAVIOUR)
            before = _shown(_row(context, id), [*_SHOWN, *["files"] * with_files])
            tap = self._get_port_pair_group(context, before["port_pair_group_id"]).tap_enabled
        after = before | given
        behaves_otherwise = any(before[key] != given[key] for key in given.keys() & _BEHAVIOUR)
        if after["authoritative"] and (behaves_otherwise or not before["authoritative"]):
            target = {"project_id": before["project_id"]}
            policy.enforce(context, "update_vnf_profile:authoritative", target)
        # Settings that only seem the same, as 1 and true do, are not stored unread.
        columns = {key: given[key] for key in _SHOWN if key in given and key != "settings"}
        if behaves_otherwise:
            columns |= checks.columns(before["project_id"], after, tap)
        with db_api.CONTEXT_WRITER.using(context):
            row = _row(context, id, lock=True)
            # What was checked, and allowed by policy, is this change to the profile as it was.
            if any(row[key] != before[key] for key in _SHOWN):
                raise errors.SfcConflict(reason="The profile changed meanwhile; try again")
            row.update(columns)
            shown = _shown(row)
            if behaves_otherwise:
                _admit(context, row.port_pair_group_id)
        hints.hint(context, groups=[shown["port_pair_group_id"]])
        return shown

    def delete_vnf_profile(self, context: Context, id: str) -> None:
        with db_api.CONTEXT_WRITER.using(context):
            row = _row(context, id)
            group_id = row.port_pair_group_id
            context.session.delete(row)
        hints.hint(context, groups=[group_id])

    @db_api.CONTEXT_READER
    def get_vnf_profile(self, context: Context, id: str, fields: Fields = None) -> Resource:
        return _shown(_row(context, id), fields)

    @db_api.CONTEXT_READER
    def get_vnf_profiles(
        self, context: Context, filters: Resource | None = None, fields: Fields = None
    ) -> list[Resource]:
        definition.check_filters("vnf_profiles", filters or ())
        fields = fields and [each for each in fields if each != "files"]
        return model_query.get_collection(context, VnfProfile, _shown, filters, fields)

    @db_api.CONTEXT_READER
    def get_vnf_profiles_count(self, context: Context, filters: Resource | None = None) -> int:
        return model_query.get_collection_count(context, VnfProfile, filters)

    def _vacant_group(self, context: Context, project_id: str, group_id: str) -> Any:
        group = self._get_port_pair_group(context, group_id)
        admission.same_project(context, project_id, sfc_db.PortPairGroup, [group_id])
        for other in catalogue.rows(context.session, VnfProfile.port_pair_group_id, [group_id]):
            raise errors.SfcConflict(reason=f"The port pair group already has profile {other.id}")
        return group


def _row(context: Context, id: str, *, lock: bool = False) -> VnfProfile:
    query = model_query.query_with_hooks(context, VnfProfile).filter(VnfProfile.id == id)
    if not (row := (query.with_for_update() if lock else query).one_or_none()):
        raise errors.VnfProfileNotFound(id=id)
    return row


def _shown(row: VnfProfile, fields: Fields = None) -> Resource:
    shown = {key: row[key] for key in _SHOWN}
    if fields and "files" in fields:
        shown["files"] = bundle.unpack(row.bundle)
    return db_utils.resource_fields(shown, fields)


def _admit(context: Context, group_id: str) -> None:
    context.session.flush()
    admission.refuse(support.against_group(catalogue.groups(context.session, [group_id])[group_id]))
    admission.chains(context, catalogue.chains_with_groups(context.session, [group_id]))
