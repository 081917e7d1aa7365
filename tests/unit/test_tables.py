"""Tables that are laid out directly, against the same from rich."""

from random import Random

from sfc_nfp.cli import output

CELLS = [None, "", 7, "1,200", "3.5%", "-", "fw", "two words", "{0}", "[b]", "x" * 117, "y" * 118]
ODD = ["名前", "a\nb", " padded ", "\x1b[1m", "z " * 130]


def test_a_plain_table_is_what_rich_would_print(capsys, monkeypatch):
    rng, plain, direct = Random(1), output._plain, []

    def noted(*given):
        direct.append(plain(*given))
        return direct[-1]

    for _ in range(400):
        pool, width = CELLS + ODD * (rng.random() < 0.2), rng.randint(1, 4)
        head = rng.choices(["", "name", "n"], k=width)
        rows = [rng.choices(pool, k=width) for _ in range(rng.randrange(4))]
        title, printed = rng.choice([None, "Title"]), []
        for way in (noted, lambda *_: []):
            monkeypatch.setattr(output, "_plain", way)
            output.print_table(head, rows, title=title)
            printed.append(capsys.readouterr().out)
        assert printed[0] == printed[1]
    assert 100 < sum(map(bool, direct)) < 400
