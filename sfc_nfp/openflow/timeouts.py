"""Netfilter's connection timeouts, and what Open vSwitch calls each of them."""

from collections.abc import Mapping

TIMEOUTS = {
    "tcp_timeout_syn_sent": 120,
    "tcp_timeout_syn_recv": 60,
    "tcp_timeout_established": 432_000,
    "tcp_timeout_fin_wait": 120,
    "tcp_timeout_last_ack": 30,
    "tcp_timeout_time_wait": 120,
    "udp_timeout": 30,
    "udp_timeout_stream": 120,
}
"""The kernel's defaults, in seconds."""

# The userspace datapath names its TCP timers after the state that follows theirs: `tcp_time_wait`
# runs once both ends have sent a FIN, and `tcp_close` once both FINs are acknowledged.
SWITCH_NAMES = {
    "tcp_syn_sent": "tcp_timeout_syn_sent",
    "tcp_syn_recv": "tcp_timeout_syn_recv",
    "tcp_established": "tcp_timeout_established",
    "tcp_fin_wait": "tcp_timeout_fin_wait",
    "tcp_time_wait": "tcp_timeout_last_ack",
    "tcp_close": "tcp_timeout_time_wait",
    "udp_first": "udp_timeout",
    "udp_single": "udp_timeout",
    "udp_multiple": "udp_timeout_stream",
}
_LONGEST = 2**32 // 1000
"""Open vSwitch counts a timeout's milliseconds in 32 bits, so a longer one would wrap."""


def timeout_policy(overrides: Mapping[str, int]) -> dict[str, int]:
    """A zone's timeout policy that matches a kernel with these sysctls changed."""
    seconds = {**TIMEOUTS, **overrides}
    return {ours: min(seconds[theirs], _LONGEST) for ours, theirs in SWITCH_NAMES.items()}
