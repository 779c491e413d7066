"""Harbor's own classes, with a stand-in for the container engine. They need the `harbor` extra."""

import asyncio
import shutil
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import pytest

from agilerl.coding import Job, Limits, check_tasks, read_tasks
from agilerl.coding._attempt import Attempts
from agilerl.coding._dockerfile import layout_of
from agilerl.coding._grading import reward_of, run_tests
from agilerl.coding._harnesses import make_harness
from agilerl.coding._proxy import Proxy
from agilerl.coding._sandboxes import make_sandbox
from agilerl.coding._template import Template
from agilerl.errors import SandboxError, SettingError, TaskError
from tests.coders import Scripted, block, needs_sandbox, tokenizer
from tests.task_folders import task_in

base = pytest.importorskip("harbor.environments.base")
pytestmark = [needs_sandbox, pytest.mark.full]
EXAMPLES = Path(__file__).parents[2] / "configs/tasks"
KIND = f"{__name__}:Folder"


class Folder(base.BaseEnvironment):
    """A folder as the root of each command's own sandbox."""

    live = set()  # noqa: RUF012
    can_isolate = True

    @staticmethod
    def type():
        return "folder"

    @property
    def capabilities(self):
        return base.EnvironmentCapabilities(disable_internet=self.can_isolate)

    def _validate_definition(self):
        assert self.network_policy.network_mode == "no-network"

    async def start(self, force_build):
        self.root = Path(tempfile.mkdtemp())
        self.live.add(self)
        for name in "app", "tmp":
            (self.root / name).mkdir()
        for name in "bin", "lib", "lib64":
            (self.root / name).symlink_to(f"usr/{name}")
        for path, place in layout_of(*read_tasks(self.environment_dir.parent)).copies:
            if path.is_file():
                await self.upload_file(path, str(place))

    async def stop(self, delete):
        shutil.rmtree(self.root)
        self.live.remove(self)

    async def upload_file(self, source_path, target_path):
        (self.root / target_path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source_path, self.root / target_path[1:])

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self.root / target_dir[1:], dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self.root / source_path[1:], target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self.root / source_dir[1:], target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        options = "--ro-bind /usr /usr --dev /dev --chdir /app --unshare-all --die-with-parent"
        process = await asyncio.create_subprocess_exec(
            *("bwrap", "--bind", self.root, "/", *options.split(), "bash", "-c", command),
            env={"PATH": "/usr/bin", **(env or {})},
            stdout=-1,
            stderr=-1,
        )
        try:
            out, err = map(bytes.decode, await process.communicate())
        except asyncio.CancelledError:
            process.kill()
            await process.wait()
            raise
        return base.ExecResult(stdout=out, stderr=err, return_code=process.returncode)


def test_harbor_reads_the_examples_alike():
    from harbor.models.task.task import Task

    for ours in read_tasks(EXAMPLES):
        assert Task.is_valid_dir(ours.path)
        assert Task(ours.path).instruction.strip() == ours.instruction
    assert not any(own.problem for own in check_tasks(EXAMPLES, KIND))


@pytest.mark.parametrize(
    ("harness", "ending", "reward"),
    [
        ("shell", "completed", 1),
        ("python3 /agilerl/shell.py; yes", "over_limit", 1),
        ("sleep 60", "timeout", None),
    ],
)
def test_a_harness_reaches_the_proxy_without_a_network(tmp_path, harness, ending, reward):
    sandbox, limits = make_sandbox(KIND), Limits(1 if reward is None else 60, output_mb=0.1)
    with closing(Proxy(Template(tokenizer()))) as proxy:
        attempts = Attempts(sandbox, make_harness(harness, sandbox), proxy, limits, 3, 0)
        own = attempts.make(task_in(tmp_path), Scripted(block("echo a > out"), "Done."))
    assert (own.ending, own.reward) == (ending, reward) and not Folder.live


def test_only_the_agents_work_reaches_the_tests(tmp_path):
    files = {
        "environment/Dockerfile": "FROM a\nWORKDIR /app\nCOPY . .",
        "environment/.git/HEAD": "",
    }
    files["tests/test.sh"] = (
        "ls .git/HEAD new Dockerfile /outside | wc -l > /logs/verifier/reward.txt"
    )
    task = task_in(tmp_path, files)
    with make_sandbox(KIND).open(task, Limits()) as space:
        line = "ls -A; rm Dockerfile; touch new /outside; echo 9 > /logs/verifier/reward.json"
        assert space.run(Job(line, 60)).output == "Dockerfile\n"
        assert reward_of(run_tests(space, task, threading.Event()), task) == 2


def test_what_harbor_cannot_do_is_refused(tmp_path, monkeypatch):
    with pytest.raises(SettingError, match="Did you mean 'docker'"):
        make_sandbox("dokcer")
    monkeypatch.setattr(Folder, "can_isolate", False)
    with pytest.raises(TaskError, match="no-network"):
        make_sandbox(KIND).check([task_in(tmp_path)])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SandboxError, match="Harbor cannot use docker here"):
        make_sandbox("docker").check([])
