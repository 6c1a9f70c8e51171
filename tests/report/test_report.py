import base64
import math
import random
import re
import shutil
from statistics import NormalDist

import pytest
from support.written_lake import WrittenLake

from switchpoint.cli import main
from switchpoint.schemas.evaluation import (
    EVALUATION_NAME,
    Comparison,
    Evaluated,
    Interval,
    Scoreline,
    Verdict,
)
from switchpoint.schemas.thresholds import THRESHOLDS, Bin, Point, Thresholds
from switchpoint.stages.fit import fit, load_model
from switchpoint.stages.report import page as report_page
from switchpoint.stages.report.page import report

MARKUP = '</script><img src=x onerror="document.title=1"><a href="#x">{{7*7}}</a>'
AWKWARD = f"=1+1 {MARKUP} \x1b[31m"
SHOWN = f"=1+1 {MARKUP} \\x1b[31m"


def filled(folder, config=""):
    lake = WrittenLake(folder, config, cheap_model=AWKWARD)
    for i in range(24):
        signals = {MARKUP: [float((i + t) % 3 == 0) for t in range(8)]}
        ab, window = ["01", "11", "00", "01"][i % 4], (1 + i % 5, 5 + i % 2)
        features = {MARKUP: float(i % 3)}
        lake.pair(f"t{i:02}", ab, 8, window, signals=signals, features=features)
    lake.pair(AWKWARD, "01", window=(2, 3), text=AWKWARD).pair("lost", "0-")
    fit(lake.pair("held out", "10", split="dev").store().path)
    return lake


def evaluation():
    def row(name, success, cost, **more):
        fields = {"policy": name, "policy_id": name, "family": name, "style": None, "split": "dev"}
        numbers = {"tasks": 50, "success": success, "cost": cost, "handoffs": None}
        return Scoreline(**fields | numbers | {"measured": True} | more)

    half = Interval(value=0.5, low=0.4, high=0.6)
    intervals = [name for name, f in Comparison.model_fields.items() if f.annotation is Interval]
    return Evaluated(
        status="done",
        version="c/s/after_action",
        verdict=Verdict(kind="route", headline="Route", reason=AWKWARD),
        margin=0.03,
        results=[
            row("cheap", 0.4, 1, frontier=True),
            row("strong", 0.9, 9, frontier=True),
            row(MARKUP, 0.8, 4, selected=True, frontier=True),
            row("guess", 0.7, 5, measured=False),
        ],
        test=Comparison(
            policy=MARKUP, tasks=50, groups=50, strong_cost=2, **dict.fromkeys(intervals, half)
        ),
    )


def thresholds():
    bins = [
        Bin(lowest=c, confidence=c, decisions=30, accuracy=c, llm_accuracy=0.9, advantage=c - 0.9)
        for c in (0.6, 0.8, 0.95)
    ]
    fields = {"reason": "too few decisions", "decisions": 90, "saving": 1, "error_cost": 1}
    chosen = Point(point=MARKUP, threshold=0.95, saving_per_task=0.25, bins=bins, **fields)
    return Thresholds(rule="paper", points=[chosen, Point(point="other", **fields)])


@pytest.fixture(scope="module")
def chromium():
    api = pytest.importorskip("playwright.sync_api")
    installed = shutil.which("chromium") or shutil.which("google-chrome")
    with api.sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=installed)
        except api.Error:
            pytest.skip("Chromium is not installed")
        yield browser
        browser.close()


def opened(chromium, path):
    """The page, offline, with a list of its errors and its requests for anything but itself."""
    page, problems = chromium.new_page(offline=True), []
    page.set_default_timeout(120_000)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request))
    page.goto(f"file://{path}")
    page.wait_for_selector("body[data-ready]")
    return page, problems


@pytest.fixture(scope="module")
def whole(chromium, tmp_path_factory):
    lake = filled(tmp_path_factory.mktemp("report"))
    lake.lake.write(EVALUATION_NAME, evaluation().model_dump_json().encode())
    lake.lake.write(THRESHOLDS, thresholds().model_dump_json().encode())
    page, problems = opened(chromium, report(lake.path).path)
    yield lake, page
    assert problems == []


def chart(page, place, expression):
    return page.eval_on_selector(f"{place} canvas", f"node => Chart.getChart(node).{expression}")


def choose(page, words, title):
    page.fill("#search", words)
    page.locator("#pair h3", has_text=title).wait_for()
    page.wait_for_selector("#pair [data-drawn]")


def test_every_section_is_drawn_offline_and_the_verdict_comes_last(whole):
    _, page = whole
    sections = page.locator("section").evaluate_all("all => all.map(s => s.id)")
    assert sections == [
        "pairs",
        "spend",
        "windows",
        "model",
        "checks",
        "browse",
        "delegation",
        "verdict",
    ]
    assert page.locator("figure .chart").count() == page.locator("figure [data-drawn]").count() == 8
    assert page.locator(".ab b").all_inner_texts() == ["6", "1", "13", "6"]
    assert page.locator("#pairs .bars b").all_inner_texts()[:5] == ["27", "26", "26", "25", "13"]
    assert page.inner_text("h1") == "Route, and spend 25% less than Strong alone"
    assert "open dots are estimates" in page.inner_text("#verdict")
    assert "Estimated saving from the shadow run: 0.25" in page.inner_text("#delegation")


def test_stored_text_stays_text(whole):
    _, page = whole
    choose(page, "=1+1", "=1+1")
    for place in (
        ".lead",
        ".models",
        "#list b",
        "#pair .prompt",
        "blockquote",
        ".action",
        ".observation",
    ):
        assert SHOWN in page.locator(place).first.text_content()
    for place in ("#model table", "#verdict table", "#delegation h3"):
        assert MARKUP in page.locator(place).first.text_content()
    labels = chart(page, "#model-1", "scales.y.ticks.map(tick => tick.label)")
    assert any(label.startswith(MARKUP) for label in labels)
    assert page.locator("img, a[href='#x']").count() == 0
    assert SHOWN in page.title() and "\x1b" not in page.content()


def test_a_pair_shows_both_runs_its_window_and_the_q_of_the_model(whole):
    lake, page = whole
    choose(page, "t03", "t03")
    assert page.locator(".side-strong .action").all_inner_texts()[-1] == "strong acts 8"
    assert page.locator(".inside .action").all_inner_texts() == [
        f"cheap acts {t}" for t in (4, 5, 6)
    ]
    model = load_model(lake.project)
    pi = 1 / (1 + math.exp(-model.gamma["intercept"]))  # this task's feature is 0
    risks = [model.w["elapsed"] * t + model.w[MARKUP] * ((t + 2) // 3) for t in range(1, 8)]
    expected = [pi * NormalDist(model.beta["intercept"], model.s).cdf(math.log(r)) for r in risks]
    drawn = chart(page, "#pair", "data.datasets[0].data.map(point => point.y)")
    assert drawn == pytest.approx(expected, abs=1e-4)


def test_hovering_over_any_chart_describes_a_point(whole):
    _, page = whole
    for name in page.locator("figure .chart").evaluate_all("all => all.map(node => node.id)"):
        if name != "checks-2":  # curves alone
            spot = chart(page, f"#{name}", "getDatasetMeta(0).data[0].getCenterPoint()")
            page.hover(f"#{name} canvas", position={"x": spot["x"] - 1, "y": spot["y"] + 1})
            described = "id => Chart.getChart(byId(id).firstChild).tooltip.body?.[0]?.lines.join()"
            lines = page.wait_for_function(described, arg=name, timeout=30_000).json_value()
            assert re.search(r": -?\d", lines), name


def test_filters_narrow_the_list(whole):
    _, page = whole
    page.fill("#search", "")
    page.select_option("#ab", "00")
    assert page.locator("#list button").count() == 6
    page.select_option("#split", "dev")
    assert page.inner_text("#pair") == "No pair matches."
    page.select_option("#ab", "")
    assert page.locator("#list b").all_inner_texts() == ["held out"]
    page.select_option("#split", "")


def test_trajectories_give_way_to_the_size_limit(chromium, tmp_path, monkeypatch):
    lake, rng = WrittenLake(tmp_path, 'checkpoint = "proposal"'), random.Random(0)
    for i in range(200):
        text = base64.b64encode(rng.randbytes(3000)).decode()
        lake.pair(f"t{i:03}", "01" if i == 199 else "11", 3, (0, 1), text=text)
    limit = report(lake.store().path, trajectories=False).bytes + 300_000
    monkeypatch.setattr(report_page, "MOST_BYTES", limit)
    result = report(lake.path)
    assert result.bytes <= limit and 0 < result.pairs_with_trajectories < 200

    page, problems = opened(chromium, result.path)
    assert page.locator(".inside > small").all_inner_texts() == ["Step 1", "Step 2"]
    assert "in place of one of steps 1 to 2" in page.inner_text("blockquote")
    page.fill("#search", "t198")
    page.locator("#pair", has_text="no room for these trajectories").wait_for()
    assert problems == []


@pytest.mark.parametrize("outcomes", [[], ["00"], ["11", "11"], ["01"]])
def test_a_thin_lake_gets_a_report_and_it_can_leave_out_all_text(tmp_path, outcomes):
    lake = WrittenLake(tmp_path)
    for i, ab in enumerate(outcomes):
        lake.pair(f"secret{i}", ab)
    fit(lake.store().path)
    out = tmp_path / "shared" / "report.html"
    assert main(["report", "--config", str(lake.path), "--out", str(out), "--no-trajectories"]) == 0
    text = out.read_text(encoding="utf-8")
    assert "No policy has been evaluated" in text
    assert 'id="packed-index"' not in text and "secret" not in text


def test_a_night_rewrites_the_report_only_after_a_change(tmp_path, monkeypatch):
    lake, written = filled(tmp_path), []
    monkeypatch.setattr(report_page, "report", lambda p: written.append(report(p)) or written[-1])
    assert report_page.refresh(lake.project) == report_page.refresh(lake.project)
    assert len(written) == 1
    lake.pair("new", "11").store()
    assert report_page.refresh(lake.project).pairs == written[0].pairs + 1
