"""One lab, one Karaf and one supervisor for all the tests."""

import pytest

from sfc_nfp import chainfile
from sfc_nfp.lab.bench.witness import DSCP
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.odl import managed

FILES = {
    "chain.yaml": """
name: edge
functions:
  - name: nat
    kind: iptables
    rules: nat.rules
    interfaces:
      ingress: {name: lan, address: 10.1.0.1/24}
      egress: {name: wan, address: 192.0.2.1/24}
    authoritative: true
  - {name: fw, kind: iptables, mode: bridged, rules: fw.rules, authoritative: true}
  - name: marker
    kind: iptables
    mode: bridged
    rules: marker.rules
    reads: [tp_dst]
    writes: [nw_tos]
    drops: true
    stateful: false
  - {name: ids, kind: snort, rules: ids.rules}
  - {name: ips, kind: snort, rules: ips.rules, instances: [{}, {standby: true}]}
""",
    "nat.rules": "*nat\n-A POSTROUTING -o wan -j SNAT --to-source 192.0.2.1\nCOMMIT\n",
    "fw.rules": """*filter
:FORWARD DROP [0:0]
-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
-A FORWARD -p tcp -m multiport --dports 5000:5099,8000:8099 -j ACCEPT
-A FORWARD -p udp --dport 5000:5099 -j ACCEPT
COMMIT
""",
    "marker.rules": f"*mangle\n-A FORWARD -p udp -j DSCP --set-dscp {DSCP}\nCOMMIT\n",
    "ids.rules": 'alert tcp any any -> any 8000 (msg:"web"; content:"passwd"; sid:1;)\n',
    "ips.rules": 'drop udp any any -> any 5071 (msg:"forbidden"; sid:2;)\n',
}


def pytest_collection_modifyitems(items):
    """The placement's test ends the shared Karaf."""
    items.sort(key=lambda item: item.path.name == "test_odl_placement.py")


@pytest.fixture(scope="session")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with Lab(chainfile.load(folder / "chain.yaml"), client=["10.1.0.10"]) as lab:
        yield managed.start(lab)


@pytest.fixture
def odl(started):
    """With no chain, in OpenDaylight or in the switch."""
    yield started
    for name in started.client.statuses():
        started.delete(name)
    started.check()
