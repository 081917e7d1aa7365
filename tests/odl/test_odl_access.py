"""Who can reach Karaf."""

import subprocess

from observing import greeting, until

from sfc_nfp.lab.odl import certificates
from sfc_nfp.odl import server
from sfc_nfp.odl.build import build


def test_only_loopback_listens_and_no_default_password_works(odl):
    namespace = odl.karaf.namespace
    sockets = "ss", "--no-header", "--listening", "--numeric", "--tcp", "--udp", "-p"
    # OpenFlow's port opens last, after RESTCONF answers.
    until(lambda: ":6653 " in namespace.run(*sockets))
    listening = namespace.run(*sockets)
    places = [each.split()[4] for each in listening.splitlines() if '"java"' in each]
    assert all("127.0.0.1" in each for each in places), places
    assert sorted(int(each.rpartition(":")[2]) for each in places) == [2550, 6653, 8181, 8182]
    for place in (
        "8181/rests/data",
        "8182/restconf/data",
        "8181/jolokia/version",
        "8181/auth/v1/users",
    ):
        for login in ((), ("-u", "admin:admin"), ("-u", "karaf:karaf")):
            shown = "-so", "/dev/null", "-w", "%{http_code}"
            assert namespace.run("curl", *shown, *login, f"http://127.0.0.1:{place}") == "401"


def test_the_cluster_port_speaks_tls_and_hangs_up_on_a_stranger(odl):
    assert greeting(odl, ("127.0.0.1", 2550)) == b""


def test_every_authority_in_the_switches_file_is_trusted(tmp_path):
    keys, both, store = tmp_path / "keys", tmp_path / "both.pem", tmp_path / "trusted.p12"
    certificates.secure(server.Options(tmp_path), keys)
    both.write_text((keys / "ca.pem").read_text() + (keys / "switches-ca.pem").read_text())
    keytool = build(lambda _: None).java_home / "bin/keytool"
    server._trust(keytool, both, store, "sealed")
    listed = subprocess.check_output([keytool, "-list", "-keystore", store, "-storepass", "sealed"])
    assert listed.count(b"trustedCertEntry") == 2
