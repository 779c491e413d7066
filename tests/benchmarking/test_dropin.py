import pytest

from benchmarking.dropin import __main__ as dropin
from benchmarking.dropin.differences import interface_rows, script_rows, signature_differences
from benchmarking.dropin.surface import members, parameters, public_names
from benchmarking.libraries import Library, RunError


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        (lambda env, lr=0.1, wb=False, **options: None, []),
        (lambda env, lr=0.1, wb=False: None, ["lacks `**kwargs`"]),
        (lambda env, lr=0.1, wb=False, *, resume=None, **kwargs: None, ["adds `resume=None`"]),
        (lambda env, lr=0.2, wb=False, **kwargs: None, ["has `lr=0.2` for `lr=0.1`"]),
        (lambda env, lr, wb=False, **kwargs: None, ["has `lr` for `lr=0.1`"]),
        (lambda env, lr=0.1, *, wb=False, **kwargs: None, ["takes `wb` as keyword-only"]),
        (lambda env, wb=False, lr=0.1, **kwargs: None, ["moves `lr`, `wb`"]),
        (lambda env, lr=0.1, n=1, wb=False, **kwargs: None, ["adds `n=1`", "moves `wb`"]),
    ],
)
def test_signature_differences(ours, expected):
    classic = parameters(lambda env, lr=0.1, wb=False, **kwargs: None)
    assert list(signature_differences(classic, parameters(ours))) == expected


def test_a_metaclass_does_not_hide_a_constructor():
    class Registering(type):
        def __call__(cls, *args, **kwargs):
            return super().__call__(*args, **kwargs)

    class Agent(metaclass=Registering):
        def __init__(self, lr=0.1):
            self.lr, self._private = lr, None

        def learn(self, batch):
            return batch

    assert parameters(Agent) == parameters(lambda lr=0.1: None)
    assert members(Agent(), public_names(Agent()) | {"absent"}) == {
        "lr": None,
        "learn": parameters(lambda batch: None),
    }


def test_places_that_differ_alike_share_a_row():
    old, new = parameters(lambda path: None), parameters(lambda path, strict=True: None)
    constructors = {"DQN": [], "PPO": []}
    classic = {
        "imports": ["algorithms.DQN", "algorithms.PPO", "algorithms.TD3"],
        "members": constructors
        | {"DQN.load": old, "PPO.load": old, "DQN.a": None, "PPO.a": None, "PPO.size": None}
        | {"TD3": [], "TD3.a": None},
    }
    ours = {
        "imports": ["algorithms.DQN", "algorithms.PPO"],
        "members": constructors | {"DQN.load": new, "PPO.load": new, "PPO.size": []},
    }
    assert interface_rows(classic, classic) == []
    assert interface_rows(classic, ours) == [
        ["`DQN.load`, `PPO.load`", "adds `strict=True`"],
        ["`DQN`, `PPO`", "has no `a`"],
        ["`PPO.size`", "is a method"],
        ["`agilerl.algorithms.TD3`", "cannot be imported"],
    ]


def test_changed_and_missing_observations_are_differences():
    classic, ours = {"same": "1", "loss": "float", "gone": "2"}, {"same": "1", "loss": "Tensor"}
    assert script_rows("loop", classic, ours) == [
        ["`loop`", "loss", "`float`", "`Tensor`"],
        ["`loop`", "gone", "`2`", ""],
    ]


@pytest.fixture
def page(monkeypatch, tmp_path):
    page = tmp_path / "migration.md"
    page.write_text("<!-- scripts -->\n| old |\n<!-- /scripts -->\n")
    monkeypatch.setattr(dropin, "PAGE", page)
    monkeypatch.setattr(Library, "install", lambda self: None)
    return page


def test_the_command_fails_until_the_page_lists_the_differences(page, monkeypatch, capsys):
    monkeypatch.setattr(dropin, "scripts_table", lambda: "| new |")
    assert dropin.main(["--only", "scripts"]) == 1
    assert "Not listed: | new |\nNo longer so: | old |" in capsys.readouterr().out
    assert dropin.main(["--only", "scripts", "--write"]) == 0
    assert dropin.main(["--only", "scripts"]) == 0


def test_a_script_that_crashes_cannot_be_listed_away(page, monkeypatch):
    def crash():
        raise RunError("Traceback")

    monkeypatch.setattr(dropin, "scripts_table", crash)
    assert dropin.main(["--only", "scripts", "--write"]) == 1
    assert "| old |" in page.read_text()
