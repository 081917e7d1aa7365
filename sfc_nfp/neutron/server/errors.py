"""The API's refusals. The base class sets the HTTP status."""

from neutron_lib import exceptions


class SfcUnsupported(exceptions.BadRequest):
    message = "The nfp driver cannot do this: %(reason)s."


class SfcNotOwned(exceptions.NotAuthorized):
    message = "%(reason)s."


class SfcConflict(exceptions.Conflict):
    message = "%(reason)s."


class VnfProfileInvalid(exceptions.BadRequest):
    message = "Invalid VNF profile: %(reason)s"


class VnfProfileNotFound(exceptions.NotFound):
    message = "VNF profile %(id)s could not be found."
