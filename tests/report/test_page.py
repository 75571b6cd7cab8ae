"""The page's words, and the page itself in a browser."""

import html
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from descend import report
from descend.report import Run, Trial, charts
from descend.report.page import Effect, ModelView

AWKWARD = r"""<script>document.write("ran")</script> $\cost$ {{ 7 * 7 }} "é" """ + "long" * 30
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def trial(status="certified", *, passes=10, seconds=1.0, excess=1e-7, bound=1e-3, message=""):
    """A linear descent towards an optimum of 2, with exact gaps."""
    gaps = np.geomspace(1, excess, 5)
    history = {
        "passes": np.linspace(0, passes, 5),
        "seconds": np.linspace(0, seconds, 5),
        "objective": 2 + gaps,
        "gap": gaps,
        "bound": np.geomspace(2, bound, 5),
    }
    return Trial(history, status, message, objective=2 + excess, gap=excess)


def words(*runs):
    page = report.html_page(runs, title="data.csv")
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def test_only_runs_certified_for_every_seed_can_win():
    text = words(
        Run("Quick", [trial(passes=30, seconds=1), trial(passes=30, seconds=2)]),
        Run("Frugal", [trial(passes=12, seconds=4)]),
        Run("Lucky", [trial(passes=1, seconds=0.1), trial("budget", passes=1, seconds=0.1)]),
    )
    assert "2 of 3 runs certified." in text
    assert "Quick was certified soonest (1.5 seconds)" in text
    assert "Frugal was certified in the fewest passes (12 passes)" in text
    assert "1 certified, 1 budget" in text


@pytest.mark.parametrize("status", ["stationary", "budget", "stalled", "diverged"])
def test_a_run_that_fell_short_says_so_with_its_advice(status):
    one_row = Trial({"passes": [0], "objective": [3.0]}, status, "Try a step of 0.5.", objective=3.0)
    text = words(Run("GD", [one_row], why_no_guarantee="f is not smooth."))
    assert re.search("Not certified: .* not known. Try a step of 0.5. Runs", text)
    assert "No guarantee: f is not smooth." in text
    assert "Plots" not in text
    assert not re.search(r"\b(nan|inf)\b", text)


@pytest.mark.parametrize(("bound", "outcome"), [(0.5, "Kept"), (0.1, "Not confirmed")])
def test_the_promise_is_checked_against_a_limit_that_is_rounded_up(bound, outcome):
    text = words(Run("GD", [trial(excess=0.1231, bound=bound)], guarantee="f - f* <= R / K"))
    assert f"at most {bound}. {outcome}: the result is proved within 0.124 of the optimum." in text
    assert "is at most 0.124 above the optimum" in text


def test_libraries_load_on_first_use_and_the_page_needs_no_pyplot():
    script = """
import sys
from descend.report import Run, Trial, html_page
assert not {"matplotlib", "jinja2"} & set(sys.modules)
page = html_page([Run("a", [Trial({"passes": [0, 1], "gradient_norm": [2, 1]}, "budget")])], title="t")
assert page.count("<img") == 1 and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture(scope="module")
def full_page():
    """Every chart, and awkward text in every place that takes text."""
    noisy = trial("budget", message=AWKWARD)
    history = dict(noisy.history, gradient_norm=noisy.history["gap"], variance=np.ones(5))
    validated = Trial(history | {"held_out_loss": np.arange(5)}, "budget", objective=2.1)
    runs = [
        Run(AWKWARD, [trial(), trial(passes=20)], {AWKWARD: AWKWARD}, AWKWARD, [AWKWARD]),
        Run("SGD", [noisy, validated], why_no_guarantee=AWKWARD),
    ]
    curve = charts.cross_validation_chart([1, 2], [[1, 2]], chosen=1, score_name=r"<script> $\cost$")
    cells = [
        [AWKWARD, "odds ratio", "95% low", "95% high", "weight"],
        [AWKWARD, "1.0709", "0.7040", "1.629", "199,825"],
    ]
    model = ModelView([Effect(AWKWARD, {"Coefficient": "2"}, 2, 1, 3)], [(curve, cells)], [], [AWKWARD])
    return report.html_page(runs, title=AWKWARD, facts={AWKWARD: AWKWARD}, model=model)


def test_the_page_is_self_contained_and_text_stays_text(full_page):
    assert "<script" not in full_page
    assert AWKWARD in html.unescape(full_page)
    assert re.findall(r'(?:src|href)="([^,"]*)', full_page) == ["data:image/svg+xml;base64"] * 6
    assert not re.search(r"url\(|@import", full_page)


# A frame can be as narrow as a phone, which a headless window cannot.
MEASURE = """<!DOCTYPE html><meta charset="utf-8"><body><script>
function measure(page) {
  document.body.textContent = JSON.stringify({
    heading: page.querySelector("h1").textContent,
    scripts: page.scripts.length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: [...page.images].filter(image => image.naturalWidth > 0 && image.width > 250).length,
  });
}
</script><iframe width="%d" height="800" onload="measure(this.contentDocument)" srcdoc="%s"></iframe>"""


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_in_chromium(full_page, width, tmp_path):
    path = tmp_path / "frame.html"
    path.write_text(MEASURE % (width, html.escape(full_page)), encoding="utf-8")
    command = [
        CHROMIUM,
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        "--dump-dom",
        path.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=90, check=True).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert seen == {"heading": AWKWARD, "scripts": 0, "overflow": 0, "pictures": 6}
