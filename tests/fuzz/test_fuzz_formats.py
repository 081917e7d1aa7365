"""A short seeded run of each reader under atheris. SFC_NFP_FUZZ_RUNS makes it longer."""

from pathlib import Path

import pytest
from campaign import fuzz

SEEDS = {
    "classbench/filters": "@10.0.0.0/8\t0.0.0.0/0\t0 : 65535\t80 : 81\t0x06/0xFF\t0x0200/0x1200\t\n"
    "@::/0 fd00::/8 0:1 0:65535 0x00/0x00\n",
    "openflow/flows": """\
NXST_FLOW reply (xid=0x4):
 cookie=0x1, table=0, idle_timeout=5, priority=9,tcp,in_port="a",tp_dst=2/2 actions=resubmit(,1)
table=1,ip,nw_src=10.0.0.1/8,reg0=1,actions=conjunction(7,1/2),conjunction(8,2/2)
table=1,udp6,nw_frag=no,actions=conjunction(7,2/2)
table=1,conj_id=7,tcp,tcp_flags=+syn,actions=learn(table=1,priority=2),goto_table:2
table=1,dl_type=0x0800,in_port=1,actions=output:2,1
""",
    "nginx/nginx.conf": """\
http { upstream a { server [::1]:80 service=x; } resolver 10.0.0.1; include no/*.conf;
  server { listen 1-2 quic; access_log syslog:server=a:1; health_check port=1; # a
    location "/;" { proxy_pass http://a/$b; a_by_lua_block { '}' } } } }
stream { map $a $b { c d; } server { listen *:53 udp; proxy_pass unix:/a; } }
""",
    "haproxy/haproxy.cfg": """\
global
  stats socket ipv4@:1
  log [::1]:514 local0
listen a :1
  bind :::2-3,quic4@10.0.0.1:4 v4v6 transparent # a
  server-template a 2 "b":+1 check port 1 addr ::1 init-addr a
  http-request set-dst 'a'\\ b
""",
    "openvpn/vpn.conf": """\
--dev tun ; a
local ::1 1 tcp
server 10.8.0.0 255.255.255.0
ifconfig-pool 10.0.0.1 10.0.0.9
ifconfig 10.0.0.1 255.0.0.0
push "route-ipv6 fd00::/64"
socks-proxy a
<connection>
remote a 1 udp4
</connection>
<ca>
a
</ca>
""",
    "snort/snort.conf": """\
ipvar A [10.0.0.0/8,!10.1.0.1]
var B ..
include $B/no.rules
preprocessor normalize_ip4
drop tcp $A any <> any [1:,!2] (msg:"a\\;"; \\
  content:"b"; pcre:"/a/"; sid:1;)
""",
    "snort/snort.lua": """\
A, B = 1, -2 --[=[ a ]=]
A = '10.0.0.1 ' .. [[ ::1 ]]
function f(a) C = 1 end
if (a ~= nil) then include(a) end
ips = { variables = { nets = { ['A'] = A } }, rules = 'drop ip $A any -> any any (sid:1;)' }
ips.include = os.getenv("B"):lower()
normalizer = { tcp = { ips = false } }; binder = { { use = { action = 'block' } } }
""",
    "snort/suricata.yaml": """\
%YAML 1.1
---
vars:
  address-groups: {A: "[10.0.0.0/8]", B: [a, *b]}
outputs: !include no.yaml
action-order: [drop]
default-rule-path: no
rule-files:
  - a*.rules
""",
}


@pytest.mark.parametrize("name", SEEDS)
def test_bad_input_raises_only_input_error(name: str, tmp_path: Path) -> None:
    options = "-max_len=1024", "-only_ascii=1"
    fuzz(tmp_path, "fuzz_formats.py", [SEEDS[name]], 1500, *name.split("/"), *options)
