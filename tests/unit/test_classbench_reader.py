"""ClassBench filter sets."""

import random
from pathlib import Path

import pytest

from nfp_analyzer import formats
from nfp_analyzer.errors import InputError
from traced import function, outcome

ANY = "0 : 65535"


def line(
    source: str = "0.0.0.0/0",
    ports: str = ANY,
    protocol: str = "0x00/0x00",
    flags: str = "0x0000/0x0000",
    action: str = "",
) -> str:
    destination = "::/0" if ":" in source else "0.0.0.0/0"
    return f"@{source}\t{destination}\t{ANY}\t{ports}\t{protocol}\t{flags}\t{action}\n"


def test_filters_without_actions_take_turns(tmp_path: Path) -> None:
    text = line("10.0.0.1/32") + "\n# a comment\n" + line("10.0.0.0/24") + line("10.0.0.0/8")
    filters = function(tmp_path, text, kind="classbench")
    assert formats.detect(tmp_path / "classbench-0.rules") == "classbench"
    sources = ("10.0.0.1", "10.0.0.2", "10.1.0.0", "11.0.0.0")
    verdicts = [outcome(filters, f"udp,nw_src={each}") for each in sources]
    assert verdicts == ["accept", "drop", "accept", "drop"]
    assert outcome(filters, "udp6") == "unknown"


@pytest.mark.parametrize(
    ("columns", "fits", "misses"),
    [
        ({"ports": "80:81"}, "udp,tp_dst=81", "tcp,tp_dst=82"),
        ({"ports": "0 : 1023"}, "sctp,tp_dst=0", "icmp"),
        ({"protocol": "0x2f/0xFF", "flags": ""}, "ip,nw_proto=47", "tcp"),
        ({"flags": "0x0200/0x1200"}, "tcp,tcp_flags=syn", "tcp,tcp_flags=syn|ack"),
        ({"protocol": "0x01/0xFF", "flags": "0x0800/0xff00"}, "icmp,icmp_type=8", "icmp"),
        ({"source": "2001:db8::/32"}, "tcp6,ipv6_src=2001:db8::1", "tcp6,ipv6_src=2001:db9::"),
    ],
)
def test_columns(columns: dict[str, str], fits: str, misses: str, tmp_path: Path) -> None:
    filters = function(tmp_path, line(**columns), kind="classbench")
    assert (outcome(filters, fits), outcome(filters, misses)) == ("accept", "drop")


def test_the_first_filter_that_fits_gives_its_action(tmp_path: Path) -> None:
    chance = random.Random(4)
    rows = [
        (chance.randrange(16), *sorted(chance.sample(range(40), 2)), chance.random() < 0.5)
        for _ in range(30)
    ]
    text = "".join(
        line(f"10.0.0.{4 * net}/30", f"{low} : {high}", action="PERMIT" if accepts else "deny")
        for net, low, high, accepts in rows
    )
    filters = function(tmp_path, text, kind="classbench")
    for _ in range(200):
        host, port = chance.randrange(64), chance.randrange(40)
        fitting = (row[3] for row in rows if row[0] == host // 4 and row[1] <= port <= row[2])
        expected = "accept" if next(fitting, False) else "drop"
        assert outcome(filters, f"tcp,nw_src=10.0.0.{host},tp_dst={port}") == expected


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (line()[:25], "not a filter"),
        (line("10.0.0.0/33"), "prefix length"),
        (line(ports="90 : 80"), "not a range"),
        (line(protocol="0x100/0xFF"), "not a number"),
        (line(protocol="0x06/0xFF", flags="0x0002/0x0012"), "first two digits"),
        (line(action="drop"), "every filter an action, or none"),
        (line(action="7"), "not an action"),
    ],
)
def test_damage_names_its_line(second: str, cause: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=f":2: .*{cause}"):
        function(tmp_path, line() + second, kind="classbench")
