"""Two hosts, over TLS."""

import signal
from dataclasses import replace
from ipaddress import ip_address

import pytest
from observing import greeting, passes, program, until, variant

from sfc_nfp import chainfile
from sfc_nfp.lab.hosts import MTU, Cluster
from sfc_nfp.lab.odl import certificates
from sfc_nfp.lab.odl.karaf import Karaf
from sfc_nfp.lab.odl.managed import Managed, stored
from sfc_nfp.lab.vswitch import SwitchOptions
from sfc_nfp.odl import model
from sfc_nfp.odl.restconf import Unreachable

PIPELET = """
name: %s
classifier: %s
ports: {ingress: client, egress: server}
functions:
  - name: fw
    kind: iptables
    mode: bridged
    rules: fw.rules
    ports: {ingress: fw-in, egress: fw-out}
"""
PLACED = {
    "chain.yaml": "name: wide\npipelets: [calls.yaml, streams.yaml]\n",
    "calls.yaml": PIPELET % ("calls", "udp"),
    "streams.yaml": PIPELET % ("streams", "tcp"),
    "fw.rules": "*filter\n-A FORWARD -p udp --dport 69 -j DROP\nCOMMIT\n",
    "placement.yaml": f"""
policy: chain.yaml
mtu: {MTU}
hosts: {{a: 198.18.0.1, b: 198.18.0.2}}
ends: {{ingress: a, egress: a}}
functions: {{fw: {{fw-in: b}}}}
""",
}


def test_a_merged_policy_runs_on_two_hosts_over_tls(started, tmp_path):
    """The last, since it ends the shared Karaf and takes its datastore."""
    started.client.put(stored(variant(started.lab, "fw")) | {"switches": ["none"]})
    started.supervisor.stop()
    started.karaf.stop(signal.SIGTERM)
    for name, text in PLACED.items():
        (tmp_path / name).write_text(text)
    placement, keys, address = tmp_path / "placement.yaml", tmp_path / "keys", "198.18.0.1"
    options = replace(started.karaf.options, address=address, openflow_address=address)
    with Cluster(chainfile.load(placement), SwitchOptions(mtu=MTU)) as lab:
        karaf = Karaf(lab.hosts["a"].namespace, certificates.secure(options, keys))
        karaf.namespace.ip(["link set lo up"])
        karaf.start()
        karaf.wait_ready()
        assert list(karaf.client.chains()) == ["edge"]
        hosts = [Managed(lab, karaf, name, each) for name, each in lab.hosts.items()]
        for host, each in zip(hosts, lab.vswitches, strict=True):
            certificates.give(each.switch, keys)
            host.supervise()
        odl = hosts[0]
        assert {each["name"] for each in odl.apply(model.read(placement))["switch"]} == {"a", "b"}
        until(lambda: passes(lab))
        assert not passes(lab, 69)
        odl.delete("wide")
        for host, each in zip(hosts, lab.vswitches, strict=True):
            host.check()
            assert f"ssl:{address}:6653" in each.switch.vsctl("get-controller", each.switch.bridge)
            assert program(each.switch) == ([], [])
            assert "@" not in each.switch.vsctl("list-ports", each.switch.bridge)
        assert greeting(odl, (address, 6653), keys / "switch.pem", keys / "switch.key")
        assert greeting(odl, (address, 6653)) == b""
        for changes, cause in (
            ({"ca_file": ""}, "certificate"),
            # The same address, by a name that the certificate lacks.
            ({"url": f"https://{int(ip_address(address))}:8181"}, "mismatch"),
        ):
            with pytest.raises(Unreachable, match=cause):
                replace(odl.client.restconf, **changes).request("GET", "data/sfc-nfp:chains")
        plain = (
            "curl",
            "-so",
            "/dev/null",
            "-w",
            "%{http_code}",
            f"http://{address}:8181/rests/data",
        )
        assert karaf.namespace.run(*plain, check=False) in ("000", "400")
