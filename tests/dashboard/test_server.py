import http.client
import json
from urllib.parse import quote

import pytest

from tests.run_folders import finished


@pytest.fixture
def ask(server):
    def ask(path, method="GET", **headers):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            body = response.read()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(body) if is_json else body

    return ask


def test_it_is_local_and_read_only(server, ask):
    assert server.server_address[0] == "127.0.0.1"
    assert ask("/")[0] == ask("/", Host="localhost:9000")[0] == 200
    assert ask("/", Host="localhost.example.com")[0] == ask("/api/runs", Host="")[0] == 403
    assert {ask("/api/runs", method)[0] for method in ("POST", "PUT", "DELETE")} == {405}


def test_nothing_outside_the_runs_is_served(runs, ask, tmp_path):
    outside, inside = finished(tmp_path / "outside"), finished(runs / "inside")
    (outside / "videos").mkdir()
    (outside / "videos/secret.mp4").write_text("secret")
    (runs / "link").symlink_to(outside)
    (inside / "videos").mkdir()
    (inside / "videos/link.mp4").symlink_to(outside / "videos/secret.mp4")
    assert [run["name"] for run in ask("/api/runs")[1]] == ["inside"]
    for path in (
        "/../_server.py",
        "/api/run?run=../outside",
        "/api/run?run=link",
        f"/api/run?run={outside}",
        "/api/video?run=inside&file=link.mp4",
        "/api/video?run=inside&file=../../../outside/videos/secret.mp4",
    ):
        assert ask(path)[0] == 404, path
    (inside / "metrics.jsonl").unlink()
    (inside / "metrics.jsonl").symlink_to(outside / "metrics.jsonl")
    status, answer = ask("/api/run?run=inside")
    assert status == 422 and "leads out of the run folder" in answer["error"]


def test_a_long_run_gives_a_short_answer(runs, ask):
    path = finished(runs / "long", [[1, 2]])
    row = json.loads((path / "metrics.jsonl").read_text())
    lines = (json.dumps(row | {"generation": n, "steps": n}) + "\n" for n in range(1, 5001))
    (path / "metrics.jsonl").write_text("".join(lines) + '{"generation": 5001, "st')
    steps = ask("/api/run?run=long")[1]["steps"]
    assert (len(steps), steps[0], steps[-1]) == (400, 1, 5000)
    shown = [own["generation"] for own in ask("/api/tree?run=long&until=1234")[1]["generations"]]
    assert shown == list(range(1205, 1235))


def test_a_table_and_part_of_a_video(runs, ask):
    path = finished(runs / "=a b&c", [[1, 2]], env="@env")
    (path / "videos").mkdir()
    (path / "videos/a.mp4").write_bytes(b"0123456789")
    name = quote("=a b&c")
    assert ask(f"/api/metrics.csv?run={name}")[1].decode().splitlines()[:2] == [
        "run,task,generation,index,steps,fitness,score,parameters,mutation,lr,loss",
        "'=a b&c,'@env,1,0,100,1,0.5,42,,0.001,1.0",
    ]
    assert ask(f"/api/video?run={name}&file=a.mp4", Range="bytes=2-4") == (206, b"234")


def test_bad_input_gets_a_plain_message(server, command):
    status, _, error = command(f"dashboard --port {server.server_port}")
    assert status == 2 and f"Port {server.server_port} is in use" in error
    assert "from 0 to 65535" in command("dashboard --port 70000")[2]
    assert "does not exist" in command("dashboard nowhere")[2]
