"""Example chains. Installed as `sfc_nfp.examples`, and found with importlib.resources."""
