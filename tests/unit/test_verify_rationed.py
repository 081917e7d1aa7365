"""Which differences `verify` puts down to a rate limit."""

from ipaddress import ip_address, ip_interface

from nfp_analyzer.fields import Direction, Protocol
from nfp_analyzer.function import Interface, Sides
from nfp_analyzer.plan import Policy
from sfc_nfp.lab.verify import packets
from sfc_nfp.lab.verify.compare import Difference
from sfc_nfp.lab.verify.player import Arrival
from sfc_nfp.lab.verify.report import unrationed
from traced import function


def error_from(source, kind):
    flow = packets.Flow(ip_address(source), ip_address("10.1.0.5"), Protocol.ICMP, 0, 0)
    return Arrival(packets.whole(flow, packets.icmp(flow, kind, 0, 0, bytes(28)), 1))


def test_only_the_rejections_of_a_function_that_limits_them(tmp_path):
    sides = Sides((Interface("eth0", (ip_interface("10.1.0.1/24"),)),), (Interface("eth1"),))
    rejection = error_from("10.1.0.1", 3)
    pairs = [(None, rejection), (rejection, None), (rejection, rejection)]
    pairs += [(None, error_from("10.1.0.1", 11)), (None, error_from("10.2.0.5", 3))]
    found = [Difference("any", 1, Direction.REVERSE, *pair) for pair in pairs]
    for limit, kept in (("-m limit --limit 1/s", found[2:]), ("", found)):
        firewall = function(tmp_path, f"-A FORWARD {limit} -j REJECT", sides=sides)
        assert list(unrationed(found, Policy("c", (firewall,)))) == kept
