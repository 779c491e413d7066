import codecs

import pytest

from agilerl.errors import SettingError
from agilerl.runs._folder import RunFolder
from agilerl.training._manifest_file import MAX_BYTES, parse_yaml, read_manifest

TEXT = "algorithm:\n  name: PPO  # café\n  lr: 1e-3\n"
SECTIONS = {"algorithm": {"name": "PPO", "lr": 0.001}}
LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 9)
)
LADDER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 30))


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "run.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_manifest(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        TEXT.replace("\n", "\r\n").encode(),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(read, content):
    assert read(content) == SECTIONS


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("2.5E-4", 0.00025),
        (".5", 0.5),
        ("1.", 1.0),
        ("1e5", 100_000),
        ("1_000", 1000),
        ("-90", -90),
        ("010", 10),
        ("1:30", "1:30"),
        ("2026-01-02", "2026-01-02"),
        ("'1e5'", "1e5"),
        ("True", True),
        ("off", False),
        ("null", None),
    ],
)
def test_a_value_is_what_it_looks_like(text, value):
    parsed = parse_yaml(text, source="test")
    assert (parsed, type(parsed)) == (value, type(value))


def test_anchors_and_merges_work(read):
    assert read("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}\n")["b"] == {"x": 1, "y": 3}


def test_a_run_folder_s_manifest_reads_back_unchanged(tmp_path):
    values = {"text": ["1e5", "08", "-1e-3", "oN", "é"], "numbers": [1e-5, 1e22, 100.0, 7]}
    with RunFolder.create(tmp_path, values) as folder:
        assert repr(read_manifest(folder.manifest_path)) == repr(values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a:\n  lr: 1\n  'lr': 2\n", "line 3: duplicate key 'lr', first set on line 2"),
        ("a: " + "[" * 5000, "line 1: nested more than 20 levels"),
        (LADDER, "line 19: nested more than 20 levels"),
        (LAUGHS, "line 4: more than 10,000 values"),
        ("a: &a [*a]", "line 1: an alias refers to itself"),
        ("a: !!python/name:os.getcwd", "line 1: the tag .* is not plain data"),
        ("a: !!int many", "line 1: cannot read 'many'"),
        ("a: 1\n[b]: 2", "line 2: a key must be a name"),
        ("a: 1\n\tb: 2", "line 2: .*cannot start any token"),
        ("a: 1\n---\nb: 2", "line 2: expected a single document"),
        ("a: 1\nb: \0", "line 2: a control character"),
        (TEXT.encode("latin-1"), "line 2: this is not UTF-8"),
        ("#" * (MAX_BYTES + 1), "over 256 KiB"),
        ("", "not a manifest"),
        ("- ppo", "not a manifest"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_refused_by_name_and_line(read, content, message):
    with pytest.raises(SettingError, match=rf"run\.yaml.*{message}"):
        read(content)
