"""The C source of the plug-in. Installed as `sfc_nfp.dataplane`, to be built on the host."""
