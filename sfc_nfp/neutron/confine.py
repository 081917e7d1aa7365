from sfc_nfp.remote.confine import Child, Failed, call

__all__ = ["Child", "Failed", "call"]
