"""Runs a function's configuration in the real nginx, HAProxy or OpenVPN."""

from sfc_nfp.lab.programs.haproxy import HaProxy
from sfc_nfp.lab.programs.nginx import Nginx
from sfc_nfp.lab.programs.openvpn import OpenVpn
from sfc_nfp.lab.programs.program import Program, addresses_of, endpoints_of

__all__ = ["PROGRAMS", "Nginx", "OpenVpn", "Program", "addresses_of", "endpoints_of"]

PROGRAMS: dict[str, type[Program]] = {"nginx": Nginx, "haproxy": HaProxy, "openvpn": OpenVpn}
