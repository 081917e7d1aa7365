"""A large set that many rules name must not fill the switch, nor the memory."""

from dataclasses import replace

import pytest

from nfp_analyzer.plan import Policy
from nfp_analyzer.planner import plan
from traced import function

MEMBERS = "".join(f"add big 10.{n // 100}.{n % 100 * 2}.0/24\n" for n in range(5000))


@pytest.mark.parametrize(("rules", "offloaded"), [(200, True), (201, False)])
def test_a_function_past_a_million_flows_stays_in_line(tmp_path, rules, offloaded):
    lines = ["-N listed", "-A FORWARD -m set --match-set big src -j listed"]
    lines += [f"-A listed -p tcp --dport {port + 1} -j DROP" for port in range(rules)]
    firewall = function(tmp_path, "\n".join(lines), ipsets=f"create big hash:net\n{MEMBERS}")
    planned = plan(Policy("chain", (replace(firewall, authoritative=True),)))
    assert any(hop.offload for hop in planned.hops) is offloaded
    reasons = [reason for each in planned.classes for reason in each.reasons]
    blamed = {each.origin.line for each in reasons if "over 1,000,000 flows" in each.text}
    assert blamed == (set() if offloaded else {203})
