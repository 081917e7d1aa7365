"""A short seeded run of the iptables reader under atheris. SFC_NFP_FUZZ_RUNS makes it longer."""

from pathlib import Path

from campaign import fuzz

MATCH = "-A FORWARD -m set ! --match-set s src,dst,dst -j DROP\n%\n"
SEEDS = (
    "*filter\n:c - [0:0]\n[1:2] -A FORWARD -s 10.0.0.0/8 ! -o b -g c\nCOMMIT",
    "iptables -I FORWARD 1 -p tcp -m recent --set -m multiport --ports 1:2,80 --syn -j LOG",
    '-A FORWARD -p icmp --icmp-type 3/1 -f -m comment --comment "a" -m ttl --ttl-lt 3 -j REJECT',
    "-t raw -A PREROUTING -m rpfilter --invert -j CT --notrack\n"
    "-A FORWARD -m conntrack ! --ctstate NEW,DNAT --ctorigdstport 1 --ctdir REPLY",
    "-t nat -A PREROUTING -p tcp -m addrtype --dst-type LOCAL -j DNAT --to 10.0.0.1:1-2\n"
    "-t nat -A POSTROUTING -s 10.1.0.4/30 -j NETMAP --to 10.9.0.0/24",
    "-t mangle -A FORWARD -j MARK --set-xmark 1/3\n-A FORWARD -m mark ! --mark 1/0xf -j DROP\n"
    "-t mangle -A PREROUTING -j CONNMARK --restore-mark --mask 2",
    "ip6tables -t nat -A POSTROUTING -i c -d fd00::/8 -p udp -j MASQUERADE --to-ports 1-2",
    MATCH + "create s hash:ip,port,net\nadd s 10.1.0.5,udp:1-2,10.0.0.0-10.0.0.9 nomatch",
    MATCH + 'create s hash:net,port timeout 1\nadd s 10.0.0.0/8,icmp:ping comment "a"',
    MATCH + "-N t bitmap:ip netmask 24\n-A t 10.1.0.0\ncreate s list:set\nadd s t\nflush t",
)


def test_bad_input_raises_only_input_error(tmp_path: Path) -> None:
    fuzz(tmp_path, "fuzz_iptables.py", SEEDS, 3000, "-max_len=512")
