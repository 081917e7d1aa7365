"""Lets IPv4 fragments reach the switch as they were sent.

DPDK 22.11's af_packet driver always joins a fanout group with the defragment flag, and has no
option against it. The kernel then reassembles fragments and cuts the result to one frame. A port
with one queue needs no group, so a seccomp rule makes that one call succeed without effect.
"""

import ctypes

from nfp_analyzer.errors import InputError

_SOL_PACKET, _PACKET_FANOUT = 263, 18
_ALLOW, _RETURN_ZERO = 0x7FFF0000, 0x00050000
_MASKED_EQUAL = 7
_KEEP_SPECULATION = 7
"""Some kernels would otherwise slow a filtered process down, and with it every timing."""


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def ignore_fanout() -> None:
    """Holds for the calling thread, and for the processes that it starts."""
    try:
        seccomp = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise InputError("the lab needs libseccomp (Debian package libseccomp2)") from None
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    call = seccomp.seccomp_syscall_resolve_name(b"setsockopt")
    arguments = (_Comparison * 2)(
        _Comparison(1, _MASKED_EQUAL, 0xFFFFFFFF, _SOL_PACKET),
        _Comparison(2, _MASKED_EQUAL, 0xFFFFFFFF, _PACKET_FANOUT),
    )
    seccomp.seccomp_attr_set(rules, _KEEP_SPECULATION, 1)
    failed = seccomp.seccomp_rule_add_array(rules, _RETURN_ZERO, call, len(arguments), arguments)
    failed = failed or seccomp.seccomp_load(rules)
    seccomp.seccomp_release(rules)
    if failed:
        raise InputError("the lab needs a kernel with seccomp filters")
