"""The built-in harness. It runs the block of code in each reply, until a reply has none."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import urllib.parse

SYSTEM = "Reply with one command in a ```bash block. When the task is done, reply Done."
BLOCK = re.compile(r"```(?:bash|sh|shell)?[ \t]*\n(.*?)```", re.DOTALL)
#: How long a command may take, and how many bytes of its output the model is shown.
SECONDS, SHOWN = 30, 2_000


def ask(messages: list[dict[str, str]]) -> str:
    url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
        body = json.dumps({"model": "agilerl", "messages": messages})
        connection.request("POST", url.path + "/chat/completions", body, headers)
        answer = json.load(connection.getresponse())
    if "error" in answer:
        raise SystemExit(answer["error"]["message"])
    return answer["choices"][0]["message"]["content"] or ""


def run(command: str) -> str:
    """Its output goes to a file, so that what it leaves in the background holds nothing up."""
    with open(f"/tmp/.output-{os.getpid()}", "w+b") as output:
        os.unlink(output.name)
        process = subprocess.Popen(
            ["bash", "-c", command.replace("\0", "")],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            ending = f"exit {process.wait(SECONDS)}"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            ending = f"stopped after {SECONDS} seconds"
        data = os.pread(output.fileno(), SHOWN + 1, 0)
    text = data[:SHOWN].decode(errors="replace").rstrip() + " [cut]" * (len(data) > SHOWN)
    return f"{text}\n[{ending}]".lstrip()


def main() -> None:
    messages = [
        {"role": "system", "content": os.environ.get("AGILERL_SYSTEM", SYSTEM)},
        {"role": "user", "content": os.environ["AGILERL_INSTRUCTION"]},
    ]
    while block := BLOCK.search(reply := ask(messages)):
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": run(block[1])})


if __name__ == "__main__":
    main()
