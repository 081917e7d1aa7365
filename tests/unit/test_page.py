"""`plan --format html`, its prediction, and `plan --traffic`."""

import json
from html.parser import HTMLParser

import pytest

from nfp_analyzer.match_syntax import parse_packet
from nfp_analyzer.planner import plan
from sfc_nfp import chainfile
from sfc_nfp.cli.main import main
from sfc_nfp.prediction import predict
from traced import HERE, frame, write_pcap

MARKUP = "</code></style><script>alert(1)</script><img src=x>&amp;"
RULE = f'-A FORWARD -p tcp --dport 80 -m comment --comment "{MARKUP}" -j ACCEPT\n'
FILE = 'a"><b x="é.rules'
CHAIN = f"""\
name: c
functions:
  - {{name: fw, kind: iptables, rules: '{FILE}', latency: 0.0001}}
  - {{name: ids, kind: ids, service_rate: 100000}}
"""


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def chain(tmp_path):
    (tmp_path / FILE).write_text(f"*filter\n:FORWARD DROP [0:0]\n{RULE}{RULE}COMMIT\n")
    (tmp_path / "chain.yaml").write_text(CHAIN)
    return tmp_path / "chain.yaml"


@pytest.fixture
def run(chain, capsys):
    def run(*options):
        assert main(["plan", str(chain), *map(str, options)]) == 0
        return capsys.readouterr().out

    return run


def test_the_page_needs_nothing_and_text_stays_text(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    page = Page(run("--format", "html"))
    assert "svg" in page.tags and not page.tags & {"script", "img", "link", "iframe"}
    assert MARKUP in page.text and f"{FILE}:4" in page.text and "url(" not in page.text
    assert not {name for name, _ in page.attributes} & {"src", "xlink:href"}
    assert any(name == "title" and FILE in value for name, value in page.attributes)
    anchors = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name == "href"} <= anchors
    for words in ("A prediction", "150 µs", "115 µs", "redundant: 1", "RAW"):
        assert words in page.text


def test_prediction(chain):
    result = plan(chainfile.load(chain).policy)
    # M/M/1 at 80 % waits for four service times.
    predicted = predict(result, 80_000)
    assert predicted.serial == pytest.approx((15 + 100 + 15 + 10 + 40) * 1e-6)
    assert predicted.classes[0] == pytest.approx(115e-6)

    chain.write_text(
        "{name: c, moves: [join], functions: [{name: a, kind: probe, latency: 0.0002},"
        " {name: b, kind: probe, latency: 0.0001}]}"
    )
    predicted = predict(plan(chainfile.load(chain).policy))
    assert (predicted.serial, predicted.classes[0]) == pytest.approx((330e-6, 221e-6))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--format html --arrival-rate 1e6", "without bound"),
        ("--format html --arrival-rate nan", "above 0"),
        ("--arrival-rate 5", "needs --format html"),
        ("--format dot --traffic x", "needs --format table"),
        ("--traffic gone.pcap", "gone.pcap"),
    ],
)
def test_bad_options(chain, capsys, options, words):
    assert main(["plan", str(chain), *options.split()]) == 2
    assert words in capsys.readouterr().err


def test_a_capture_in_each_format(run, tmp_path):
    packet = parse_packet("tcp,nw_src=10.0.0.1,nw_dst=10.1.0.1,tp_src=4000,tp_dst=80", HERE)
    capture = write_pcap(tmp_path / "t.pcap", [frame(packet)] * 3)
    assert json.loads(run("--traffic", capture, "--format", "json"))["traffic"]["entered"] == 3
    for text in (
        run("--traffic", capture),
        Page(run("--traffic", capture, "--format", "html")).text,
    ):
        assert "3 of the capture's 3 frames" in text and "held back by" in text
