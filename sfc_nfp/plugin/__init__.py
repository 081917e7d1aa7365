"""Builds, installs and drives the plug-in that ovs-vswitchd loads. See docs/plugin.md."""
