"""One attempt at a task: the harness in a sandbox, and then the tests."""

import math
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field

from agilerl.coding._grading import reward_of, run_tests
from agilerl.coding._harnesses import Harness
from agilerl.coding._proxy import Proxy
from agilerl.coding._record import Record
from agilerl.coding._sandbox import PORT, Job, Limits, Ran, Sandbox
from agilerl.coding._session import Policy, Session
from agilerl.coding._tasks import Task
from agilerl.errors import SandboxError, TaskError

#: These endings are tried again. With them or "no_reward", an attempt has no reward.
RETRIED = ("setup_failed", "timeout")


@dataclass
class Attempt:
    task: Task
    record: Record
    ending: str = "setup_failed"
    """Or "completed", "max_turns", "overlong", "crashed", "over_limit", "timeout", "no_reward"."""
    reward: float | None = None
    detail: str = ""
    seconds: float = math.nan
    earlier: list["Attempt"] = field(default_factory=list)  # that were tried again


@dataclass
class Attempts:
    """Makes attempts, from any number of threads."""

    sandbox: Sandbox
    harness: Harness
    proxy: Proxy
    limits: Limits
    max_turns: int
    retries: int
    stop: threading.Event = field(default_factory=threading.Event)

    def make(self, task: Task, policy: Policy) -> Attempt:
        tries = [self._once(task, policy)]
        while tries[-1].ending in RETRIED and len(tries) <= self.retries and not self.stop.is_set():
            tries.append(self._once(task, policy))
        tries[-1].earlier = tries[:-1]
        return tries[-1]

    def end_all(self) -> None:
        self.stop.set()
        for session in list(self.proxy.sessions.values()):
            session.close()

    def _once(self, task: Task, policy: Policy) -> Attempt:
        started = time.monotonic()
        with closing(self.proxy.open(policy, self.max_turns)) as session:
            attempt = Attempt(task, session.record)
            try:
                if not self.stop.is_set():
                    self._carry_out(attempt, session)
            except (SandboxError, OSError) as error:
                attempt.ending, attempt.detail = "setup_failed", str(error)
            except TaskError as error:
                attempt.ending, attempt.detail = "no_reward", str(error)
        attempt.seconds = time.monotonic() - started
        return attempt

    def _carry_out(self, attempt: Attempt, session: Session) -> None:
        task, harness = attempt.task, self.harness
        limits, url = self.limits.of(task), f"http://127.0.0.1:{PORT}/{session.name}"
        env = harness.variables(url, session.token, task.instruction)
        way = self.proxy.socket, session.is_over, session.waited
        with self.sandbox.open(task, limits) as space:
            ran = space.run(Job(harness.command, limits.seconds, env, harness.folders, *way))
            session.close()
            attempt.ending, attempt.detail = _ending(session, ran)
            if attempt.ending in RETRIED or self.stop.is_set():
                return
            graded = run_tests(space, task, self.stop)
        if graded.ran.cut_by == "time":
            attempt.ending, attempt.detail = "timeout", "The tests ran out of time."
        else:
            attempt.reward = reward_of(graded, task)


def _ending(session: Session, ran: Ran) -> tuple[str, str]:
    """What happened before the model's first reply is not its doing."""
    said = ran.output.strip()[-1_000:].replace(session.token, "...")
    tail = f" Its output ends: {said}" * bool(said)
    if ran.cut_by == "time":
        return "timeout", f"The harness ran out of time.{tail}"
    how = f"its limit of {ran.cut_by}" if ran.cut_by else f"status {ran.status}"
    if not session.record.turns:
        if session.refusal is not None:
            return "setup_failed", f"The harness's request was refused: {session.refusal}"
        cause = f"The harness ended at {how} before it asked the model."
        advice = " It sees only /usr, and what is mounted." * bool(ran.status)
        return "setup_failed", cause + advice + tail
    if session.ending is not None or ran.status == 0:
        return session.ending or "completed", ""
    return "over_limit" if ran.cut_by else "crashed", f"The harness ended at {how}.{tail}"
