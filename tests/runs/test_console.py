import io
import math

from agilerl.runs._console import ConsoleReporter


class Terminal(io.StringIO):
    def isatty(self):
        return True


def report(stream, record, note):
    reporter = ConsoleReporter(stream)
    reporter.start(0, 1000)
    reporter.note(note)
    reporter.advance(50)
    reporter.generation(record)
    reporter.close()
    return stream.getvalue()


def test_a_pipe_gets_plain_lines(make_record, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert report(io.StringIO(), make_record(fitness=(math.nan, 21.5)), "hello").splitlines() == [
        "hello",
        "Generation 1: 100/1,000 steps, 400 steps/s, best so far 21.5, fitness nan 21.5",
    ]


def test_a_terminal_gets_a_bar_and_a_table_in_which_text_is_never_markup(make_record, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    shown = report(Terminal(), make_record(mutation="[/red]"), "runs/[bold]:smile:")
    for text in ("100/1,000 steps per member", "batch_size", "0.002", "[/red]", "[bold]:smile:"):
        assert text in shown


def test_the_last_member_keeps_the_columns_that_told_members_apart(make_record, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    reporter = ConsoleReporter(stream := Terminal())
    for record in make_record(), make_record(2, fitness=(9.0,)):
        for member in record.members:
            member.hyperparameters.update(learn_step=8, gamma=0.9 - member.index / 10)
        reporter.generation(record)
    assert stream.getvalue().count("gamma") == 2 and "learn_step" not in stream.getvalue()
