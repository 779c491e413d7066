import sys
from pathlib import Path

import pytest

from benchmarking.libraries import OURS, Library, RunError
from benchmarking.pages import markdown_table, read_section, write_section


@pytest.mark.parametrize("name", ["agilerl", "agilerl-latest"])
def test_our_package_cannot_stand_in_for_the_peers(monkeypatch, name):
    monkeypatch.setattr(Library, "python", Path(sys.executable))
    with pytest.raises(RunError, match="this side must use the one in"):
        Library(name, "a peer whose environment lacks it").run("this")


def test_a_module_runs_on_this_library_with_its_arguments():
    assert "January 2001" in OURS.run("calendar", 2001, 1)


def test_a_fingerprint_follows_sources_context_and_versions(monkeypatch, tmp_path):
    peer, source = Library("peer", "Peer", ("peer==1",)), tmp_path / "job.py"
    source.write_text("steps = 1")
    first = peer.fingerprint([source], "cpu")
    assert peer.fingerprint([source], "cpu") == first
    keys = {first, peer.fingerprint([source], "another cpu")}
    source.write_text("steps = 2")
    keys.add(peer.fingerprint([source], "cpu"))
    monkeypatch.setattr(Library, "versions", lambda self: {"torch": "3"})
    keys.add(peer.fingerprint([source], "cpu"))
    assert len(keys) == 4


def test_only_the_marked_section_of_a_page_is_rewritten(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- a -->\nold\n<!-- /a -->\nAfter\n")
    write_section(page, "a", markdown_table(["x"], [["int | None"]]))
    table = "| x |\n| --- |\n| int \\| None |"
    assert page.read_text() == f"Before\n<!-- a -->\n{table}\n<!-- /a -->\nAfter\n"
    assert read_section(page, "a") == table
    with pytest.raises(ValueError, match="<!-- b -->"):
        write_section(page, "b", "new")
