"""The real HAProxy as a function."""

from test_real_programs import fetch

CONFIGURATION = """
    global
        daemon
        user haproxy
        chroot /var/lib/haproxy
        log /dev/log local0
        stats socket /run/haproxy/admin.sock mode 660
    defaults
        log global
        mode http
        option forwardfor
        timeout connect 5s
        timeout client 5s
        timeout server 5s
        errorfile 503 /etc/haproxy/errors/503.http
    listen web
        bind 10.1.0.1:80
        bind 10.1.0.1:443 ssl crt /etc/ssl/site.pem
        balance roundrobin
        http-request set-header X-Site "one # two"
        server a 10.2.0.5:8000
        server b 10.2.0.6:8000
"""


def test_it_runs_without_its_hosts_files(start_lab, write_chain):
    text = "{name: web, functions: [{name: proxy, kind: haproxy, rules: lb.cfg}]}"
    chain = write_chain(text, {"lb.cfg": CONFIGURATION})
    lab = start_lab(chain, client=["10.1.0.10"], server=["10.2.0.10"])
    lab.apply()
    pages = [fetch(lab, port) for port in (80, 443)]
    assert [asked for _, asked, _ in pages] == ["10.2.0.5", "10.2.0.6"]
    for *_, request in pages:
        assert b"x-forwarded-for: 10.1.0.10\r\n" in request
        assert b"x-site: one # two\r\n" in request
