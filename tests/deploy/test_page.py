import shutil

import numpy as np
import pytest
from msgspec.structs import replace

import p2o_opt
from p2o_opt.deploy.bundle import verify_bundle
from p2o_opt.deploy.page import Section, render
from p2o_opt.graph.signature import Port
from p2o_opt.workflow.report import LayerError, LossReport, QuantReport, TrialReport, Tuning
from tests.support import DIGITS

MARKUP = '"></title></text><img src=x onerror="document.title=1"><script>document.title=1</script>{{ 7*7 }}'


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "bundle"
    return path, p2o_opt.package(DIGITS / "model", path)


@pytest.fixture(scope="module")
def marked_up(bundle):
    """A page on which every name that a model can choose is markup."""
    path, made = bundle
    layers = [LayerError(MARKUP, MARKUP, "int8", 0.04), LayerError("second", "Conv", "fp32", 0.01)]
    trials = [
        TrialReport("float32", 8, 0, 0, False),
        TrialReport(MARKUP, 4, 0.5, 0.2, True),
        TrialReport("all", 2, 1.5, 1, False),
    ]
    report = replace(
        made.reports[0],
        profile=MARKUP,
        inputs=[Port(MARKUP, "float32", [1])],
        warnings=[MARKUP],
        after=replace(made.reports[0].after, operators={MARKUP: 1}),
        quantization=QuantReport("static", 8, 2, 0.01, 0.05, 1000, layers, LossReport("", MARKUP, 0.4, 0.25, 1)),
        tuning=Tuning(MARKUP, MARKUP, MARKUP, 1, trials),
    )
    timed = p2o_opt.bench([path / "cpu/model.onnx"] * 2, runs=6, operators=True)
    timed = replace(timed, results=[replace(result, shapes={MARKUP: [1]}) for result in timed.results])
    return render(MARKUP, [Section(report, timed, {})])


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        yield browser.new_page(offline=True)


def test_the_report_is_checked_but_leaves_the_manifest_alone(bundle, tmp_path):
    p2o_opt.package(DIGITS / "model", tmp_path / "plain", report=False)
    assert (tmp_path / "plain/manifest.json").read_bytes() == (bundle[0] / "manifest.json").read_bytes()
    assert "report.html" in verify_bundle(bundle[0])


def test_names_are_escaped(marked_up):
    assert "<img" not in marked_up and "<script" not in marked_up and "&lt;img" in marked_up


def test_a_browser_shows_the_figures_and_fetches_nothing(bundle, page):
    path, made = bundle
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address := (path / "report.html").as_uri())
    text, report = page.inner_text("body"), made.reports[0]
    assert f"{report.before.nodes} → {report.after.nodes}" in text and all(name in text for name in report.passes)
    for title in ("Latency", "Time per operator"):
        assert page.get_by_role("img", name=title).locator("rect").first.is_visible()
    assert (requests, complaints) == ([address], [])
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_browser_shows_markup_as_text_and_bars_to_scale(marked_up, page):
    page.set_content(marked_up)
    assert page.inner_text("h1") == MARKUP and page.title().startswith(MARKUP)
    assert page.locator("img, script").count() == 0
    bars = page.get_by_role("img", name="Quantization error per layer").locator("rect").all()
    worst, second = (bar.bounding_box()["width"] for bar in bars)
    assert worst / second == pytest.approx(4, rel=0.01)
    dots = page.get_by_role("img", name="Latency against loss").locator("circle").all()
    (x1, y1), (x2, y2), (x3, y3) = ((dot.bounding_box()["x"], dot.bounding_box()["y"]) for dot in dots)
    assert ((x1 - x2) / (x2 - x3), (y1 - y3) / (y1 - y2)) == pytest.approx((2, 3), rel=0.01)
    assert "0.40 ± 0.25 points" in page.inner_text(".tiles")


def test_the_report_shows_the_tasks_score_beside_the_baselines(tmp_path, page):
    test = np.load(DIGITS / "test.npz")
    paddles = 100 * np.mean(test["paddle_output"].argmax(axis=1) == test["label"])
    samples = {"data": DIGITS / "test.npz", "labels": DIGITS / "test.npz"}
    made = p2o_opt.package(DIGITS / "model", tmp_path / "b", precision="int8-weights", **samples)
    after = made.evaluations[0].models[1].scores["accuracy"]
    page.goto((tmp_path / "b/report.html").as_uri())
    cells = page.locator(".scores td").all_inner_texts()
    assert cells[:4] == ["cpu", "accuracy", f"{paddles:.1f}", f"{after.value:.1f}"] and cells[5].startswith("397 label")
