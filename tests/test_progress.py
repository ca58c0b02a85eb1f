import re

from kerastrain import progress


def test_away_from_a_terminal_progress_is_an_occasional_log_line(monkeypatch, caplog, capsys):
    with caplog.at_level("INFO"), progress.progress("Reading [red]", 40, done=10) as advance:
        advance(5)
        assert not caplog.messages
        monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
        advance(5, "loss [0.5]")
    (line,) = caplog.messages
    assert re.fullmatch(r"Reading \[red\]: 20/40 \d:\d\d:\d\d loss \[0.5\]", line)
    assert capsys.readouterr() == ("", "")
