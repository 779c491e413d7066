"""The page in a real browser."""

import pytest
from playwright.sync_api import expect

import agilerl
from agilerl.runs._folder import RunFolder
from tests.browser import CHROMIUM, page_in_chromium
from tests.envs import Painted
from tests.run_folders import finished

pytestmark = [pytest.mark.full, pytest.mark.skipif(not CHROMIUM, reason="needs chromium")]
expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture
def page(server):
    with page_in_chromium() as page:
        faults, asked = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: asked.append(request.url))
        yield page
        expect(page.locator("#offline")).to_be_hidden()
    assert not faults
    assert all(url.startswith((server.url, "data:")) for url in asked)


def test_it_follows_a_live_run(page, server, runs):
    page.goto(server.url)
    expect(page.get_by_text("There are none yet")).to_be_visible()

    def look(generation):
        if generation.number == 2:
            page.locator("nav").get_by_text("live").click()
        if generation.number > 1:
            expect(page.locator("#summary .state")).to_have_text("running")
            expect(page.locator(".node")).to_have_count(4 * (generation.number - 1))

    settings = {"population": 4, "steps": 96, "evo_steps": 32, "num_envs": 2, "learn_step": 32}
    agilerl.evolve(
        "ppo",
        Painted,
        run_dir=runs / "live",
        callback=look,
        capture_video=True,
        verbose=False,
        **settings,
    )

    expect(page.locator("#summary .state")).to_have_text("finished")
    expect(page.locator(".node")).to_have_count(12)
    expect(page.locator("#members")).to_contain_text("encoder 64 ReLU → latent 64 → head 64")
    expect(page.get_by_role("img", name="lr", exact=True).locator("path")).to_have_count(4)
    expect(page.locator("#losses figure")).to_have_count(2)
    expect(page.locator("video")).to_have_count(2)
    expect(page.locator("video").first).to_have_js_property("duration", 0.5)


def test_runs_are_compared_and_text_stays_text(page, server, runs):
    with RunFolder.open(finished(runs / MARKUP, env=MARKUP, lr=0.1)) as folder:
        folder.add_samples(2, 1, [{"prompt": "2+2=", "completion": MARKUP, "reward": 1}])
    finished(runs / "second", lr=0.5)
    (finished(runs / "broken") / "metrics.jsonl").write_text("damaged\n")
    page.goto(server.url)
    expect(page.locator("#overview")).to_contain_text("metrics.jsonl is damaged")

    page.locator("nav").get_by_text(MARKUP).click()
    expect(page.locator("#summary")).to_contain_text(f"PPO on {MARKUP}")
    expect(page.locator("#samples td").nth(3)).to_have_text(MARKUP)
    expect(page.locator("#tree svg")).to_contain_text("add_node")
    page.locator(".node").first.click()
    expect(page.locator("#tree")).to_contain_text("that of member 0")

    page.get_by_label(f"Compare {MARKUP}").check()
    expect(page.locator("h2")).to_have_text("1 run")
    page.get_by_label("Compare second").check()
    expect(page.get_by_role("img", name="Mean fitness").locator("path")).to_have_count(2)
    expect(page.locator("#comparison table")).to_contain_text("algorithm.lr0.10.5")
    assert page.locator("img").count() == 0 and page.title() == "agilerl"


def test_a_coding_agents_attempts(page, server, runs):
    finished(runs / "coder", [[0.0, 1.0]])

    def attempt(task, reward, said):
        messages = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": said}]
        ending = "timeout" if reward is None else "completed"
        facts = {"step": 1, "phase": "training", "member": 0, "task": task, "ending": ending}
        return facts | {"reward": reward, "segments": [{"messages": messages, "replies": 1}]}

    with RunFolder.open(runs / "coder") as folder:
        folder.add_attempts(1, [attempt("late", None, "é"), attempt(MARKUP, 1.0, MARKUP)])
        folder.add_attempts(1, [attempt(MARKUP, 0.0, "rm x")])
    page.goto(f"{server.url}#run=coder")
    expect(page.locator("#solves")).to_contain_text("2 completed · 1 timeout")
    expect(page.locator("#solves .left-out")).to_have_count(1)
    page.get_by_label(f"{MARKUP}, step 1: 1 of 2 solved").click()
    expect(page.locator(".message.sampled pre")).to_have_text(MARKUP)
    page.get_by_text("member 0: 0").click()
    expect(page.locator(".message.sampled pre")).to_have_text("rm x")
    expect(page.locator("main img")).to_have_count(0)
    assert page.request.get(f"{server.url}api/transcript?run=coder&at=1").status == 404
