"""Sets a Karaf up in a folder of its own, which keeps its datastore and its password."""

import hashlib
import os
import re
import secrets
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from nfp_analyzer.errors import InputError, Origin
from sfc_nfp.odl.build import Distribution
from sfc_nfp.odl.restconf import bracketed

USER = "admin"
LOOPBACK = "127.0.0.1"
_SHORTEST_PASSWORD = 12
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")
_JAVA_OPTIONS = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:+ExitOnOutOfMemoryError"
"""It mostly waits, so a quick start counts for more than the optimising compiler."""
_FOR_JAVA_25 = (
    # Karaf 4.4.8's script allows one, and the JVM then refuses to start.
    "-Djava.security.manager=disallow",
    # Without it, Netty cannot unmap the datastore's journal, and no shard starts.
    "--sun-misc-unsafe-memory-access=allow",
    "--enable-native-access=ALL-UNNAMED",
)


@dataclass(frozen=True, slots=True)
class Options:
    home: Path
    address: str = LOOPBACK
    """Of RESTCONF."""
    port: int = 8181
    openflow_address: str = LOOPBACK
    openflow_port: int = 6653
    certificate: Path | None = None
    """With its `key`, in PEM. RESTCONF then takes only TLS."""
    key: Path | None = None
    switch_ca: Path | None = None
    """With it, OpenFlow takes only TLS, from switches whose certificates it has signed."""
    features: tuple[str, ...] = ()
    """More to start."""

    @property
    def url(self) -> str:
        address = ip_address(self.address)
        host = "localhost" if address.is_unspecified else self.address
        return f"http{'s' * bool(self.certificate)}://{bracketed(host)}:{self.port}"

    @property
    def password_file(self) -> Path:
        return self.home / "password"


@dataclass(frozen=True, slots=True)
class Launch:
    """It stays in the foreground, and ends on SIGTERM."""

    command: tuple[str, ...]
    environment: Mapping[str, str]


def prepare(distribution: Distribution, options: Options) -> Launch:
    """`etc` and Karaf's cache are made anew if the build or an option has changed."""
    check(options)
    home = options.home.absolute()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if home.stat().st_mode & 0o077:
        raise InputError("it holds a password, so only its owner may read it", Origin(str(home)))
    secret = password(options)
    inputs = [each.read_bytes() for each in _pem_files(options)]
    stamp = _sha256(repr((distribution, options, secret, sys.executable, inputs)))
    stamped = home / "etc/sfc-nfp.stamp"
    if not stamped.exists() or stamped.read_text() != stamp:
        for each in ("bin", "etc", "data/cache", "instances"):
            shutil.rmtree(home / each, ignore_errors=True)
        # Karaf notes its process beside its `bin`, and other homes use the same build.
        for each in ("bin", "etc"):
            shutil.copytree(distribution.folder / each, home / each)
        for each in ("lib", "system"):
            (home / each).unlink(missing_ok=True)
            (home / each).symlink_to(distribution.folder / each)
        for each in ("data/tmp", "data/log", "deploy"):
            (home / each).mkdir(parents=True, exist_ok=True)
        _configure(distribution, options, home / "etc", secret)
        stamped.write_text(stamp)
    more = os.environ.get("EXTRA_JAVA_OPTS", "")
    environment = {
        "JAVA_HOME": str(distribution.java_home),
        "KARAF_BASE": str(home),
        "KARAF_EXEC": "exec",
        "EXTRA_JAVA_OPTS": " ".join((_JAVA_OPTIONS, *_FOR_JAVA_25, more)),
    }
    return Launch((str(home / "bin/karaf"), "server"), environment)


def password(options: Options) -> str:
    """The file's, which is made with a random one if there is none."""
    path = options.password_file
    if not path.exists():
        path.touch(mode=0o600)
        path.write_text(f"{secrets.token_urlsafe(24)}\n")
    if len(found := path.read_text().strip()) < _SHORTEST_PASSWORD:
        cause = f"a password has at least {_SHORTEST_PASSWORD} characters"
        raise InputError(cause, Origin(str(path)))
    return found


def check(options: Options) -> None:
    try:
        restconf, openflow = map(ip_address, (options.address, options.openflow_address))
    except ValueError as error:
        raise InputError(str(error)) from None
    if bool(options.certificate) != bool(options.key) or (options.switch_ca and not options.key):
        raise InputError("TLS needs both --certificate and --key")
    if not (restconf.is_loopback or options.certificate):
        raise InputError(f"RESTCONF on {restconf} needs TLS: give --certificate and --key")
    if not (openflow.is_loopback or options.switch_ca):
        raise InputError(f"OpenFlow on {openflow} needs TLS: give --switch-ca too")


def _pem_files(options: Options) -> list[Path]:
    return [each for each in (options.certificate, options.key, options.switch_ca) if each]


def _configure(distribution: Distribution, options: Options, etc: Path, secret: str) -> None:
    web: dict[str, object] = {
        "org.ops4j.pax.web.listening.addresses": options.address,
        "org.osgi.service.http.port": options.port,
    }
    provider: dict[str, object] = {
        "python": sys.executable,
        "address": options.openflow_address,
        "port": options.openflow_port,
    }
    keys, trusted, seal = etc / "keys.p12", etc / "switches.p12", secrets.token_hex(16)
    keytool = distribution.java_home / "bin/keytool"
    _close_cluster_port(keytool, etc, seal)
    if options.certificate and options.key:
        pair = "-in", options.certificate, "-inkey", options.key, "-passin", "pass:"
        _tool(seal, "openssl", "pkcs12", "-export", *pair, "-out", keys, "-passout", "env:SEAL")
        web |= {
            "org.osgi.service.http.enabled": "false",
            "org.osgi.service.http.secure.enabled": "true",
            "org.osgi.service.http.port.secure": options.port,
            "org.ops4j.pax.web.ssl.keystore": keys,
            "org.ops4j.pax.web.ssl.keystore.type": "PKCS12",
            "org.ops4j.pax.web.ssl.keystore.password": seal,
            "org.ops4j.pax.web.ssl.key.password": seal,
        }
    if options.switch_ca:
        _trust(keytool, options.switch_ca, trusted, seal)
        provider |= {"keystore": keys, "truststore": trusted, "password": seal}
    _append(etc / "org.ops4j.pax.web.cfg", web, mode="w")
    _append(etc / "org.sfcnfp.odl.cfg", provider, mode="w")
    _append(etc / "restconf-users.properties", {f"user.{USER}": f"{_sha256(secret)},admin"})
    if options.features:
        path = etc / "org.apache.karaf.features.cfg"
        more = ", ".join(options.features)
        path.write_text(path.read_text().replace("featuresBoot = ", f"featuresBoot = {more}, "))


def _trust(keytool: Path, authorities: Path, trusted: Path, seal: str) -> None:
    """One at a time, since keytool takes only the first certificate of a file."""
    whole, one = authorities.read_bytes(), trusted.with_suffix(".pem")
    store = "-keystore", trusted, "-storetype", "PKCS12", "-storepass:env", "SEAL"
    for number, each in enumerate(_CERTIFICATE.findall(whole) or [whole]):
        one.write_bytes(each + b"\n")
        entry = "-alias", str(number), "-file", one
        _tool(seal, keytool, "-importcert", "-noprompt", *entry, *store)
    one.unlink()


def _close_cluster_port(keytool: Path, etc: Path, seal: str) -> None:
    """It cannot be turned off, and takes serialized Java. So it wants a key nobody else has."""
    keys, artery = etc / "cluster.p12", "odl-cluster-data.pekko.remote.artery"
    store = "-keystore", keys, "-storepass:env", "SEAL"
    _tool(seal, keytool, "-genkeypair", "-keyalg", "EC", "-dname", "CN=cluster", *store)
    engine = {
        **dict.fromkeys(("key-store", "trust-store"), keys),
        **dict.fromkeys(("key-store-password", "key-password", "trust-store-password"), seal),
        "protocol": "TLSv1.3",
        "enabled-algorithms.0": "TLS_AES_256_GCM_SHA384",
        "require-mutual-authentication": "on",
    }
    values = {f"{artery}.ssl.config-ssl-engine.{key}": each for key, each in engine.items()}
    _append(etc / "custom.system.properties", {f"{artery}.transport": "tls-tcp", **values})


def _append(path: Path, values: Mapping[str, object], mode: str = "a") -> None:
    with path.open(mode) as file:
        file.writelines(f"{key} = {value}\n" for key, value in values.items())


def _tool(seal: str, *command: str | Path) -> None:
    done = subprocess.run(
        command,
        env={**os.environ, "SEAL": seal},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        said = (done.stderr or done.stdout).strip().partition("\n")[0]
        raise InputError(f"{Path(command[0]).name} cannot use the certificates: {said}")


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
