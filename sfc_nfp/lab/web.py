"""An nginx behind a balancer. Each reply names the address that was asked, and who asked."""

from collections.abc import Iterable
from pathlib import Path

from sfc_nfp.lab.namespace import Daemon, Namespace

_CONFIGURATION = """\
daemon off;
master_process off;
user root;
pid nginx.pid;
events {{ worker_connections 1000; }}
http {{
    access_log off;
    sendfile on;
    keepalive_requests 1000000;
    client_max_body_size 16m;
    {temporary}
    server {{
        {listeners}
        location /files/ {{ root .; dav_methods PUT; }}
        location /other/files/ {{ alias files/; }}
        location /chunked/ {{ alias files/; ssi on; ssi_types *; }}
        location / {{ return 200 "$server_addr $server_port $remote_addr\\n"; }}
    }}
}}
"""
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def serve(namespace: Namespace, folder: Path, ports: Iterable[int]) -> Daemon:
    """On every address. It serves and stores `folder`/files, under /files/.

    /chunked/ has the same files, sent with no length, and so has /other/files/, with one.
    """
    (folder / "files").mkdir(parents=True)
    (folder / "nginx.conf").write_text(
        _CONFIGURATION.format(
            temporary=" ".join(f"{each}_temp_path {each};" for each in _TEMPORARY),
            listeners=" ".join(f"listen {port}; listen [::]:{port};" for port in ports),
        )
    )
    command = "nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"
    daemon = namespace.spawn(*command, log=folder / "nginx.log")
    daemon.wait_until((folder / "nginx.pid").exists)
    return daemon
