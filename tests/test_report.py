"""report.html in a real browser, and `Result.plot`."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape

import matplotlib
import numpy as np
import pytest
from known_results import SHIFT, SIZE, WARP, fields, known_result, speckle

from sar2map.pipeline.export import pictures
from sar2map.pipeline.registration import Check, Registration

HOSTILE = "</title><script>document.title='ran'</script><img src=x onerror=alert(1)>$name"

# It runs in a page beside the report, so the report is tested as written, under its own security policy.
PROBE = """<pre></pre><iframe src="report.html" width="900" height="900" onload="
const page = this.contentDocument, view = this.contentWindow, get = (id) => page.getElementById(id), seen = {};
const split = () => view.getComputedStyle(get('after')).clipPath;
const box = () => get('after').querySelector('svg').getAttribute('viewBox');
const drag = (target, from, to) => {
  target.dispatchEvent(new view.PointerEvent('pointerdown', {clientX: from, bubbles: true}));
  target.dispatchEvent(new view.PointerEvent('pointermove', {clientX: to, bubbles: true}));
  target.dispatchEvent(new view.PointerEvent('pointerup', {bubbles: true}));
};
const frame = get('stage').getBoundingClientRect();
seen.start = split();
get('swipe').value = 20; get('swipe').dispatchEvent(new view.Event('input')); seen.slid = split();
drag(get('handle'), frame.left, frame.left + 0.75 * frame.width); seen.dragged = split();
get('in').click(); seen.zoomed = box();
drag(get('stage'), 500, 0); seen.panned = box();
Object.assign(seen, {title: page.title, text: page.body.innerText, scripts: page.scripts.length});
Object.assign(seen, {images: page.images.length, fetched: view.performance.getEntriesByType('resource').length});
seen.overflows = page.documentElement.scrollWidth > page.documentElement.clientWidth;
document.querySelector('pre').textContent = JSON.stringify(seen);
"></iframe>"""


def report(result, folder):
    return result.write(folder / "out", True, "report")["report"]


def in_browser(path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    path.with_name("probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={path.parent / 'profile'}"]
    done = subprocess.run(
        [*command, path.with_name("probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    return json.loads(unescape(re.search("<pre>(.*?)</pre>", done.stdout, re.DOTALL)[1]))


def drawn(page, side):
    path = re.search(rf'id="{side}">.*?(?:<path d="([^"]*)"|</svg>)', page)[1] or ""
    return np.array(path.replace("M", " ").split(), float).reshape(-1, 2)


def test_the_page_works_offline_and_text_stays_text(tmp_path):
    result = known_result(tmp_path / "<b>&amp;", WARP, bands=speckle(), columns={HOSTILE: [HOSTILE] * 5})
    result.sources.detected["maps"]["layers"][0]["where"] = HOSTILE
    checks = (Check(HOSTILE, HOSTILE, 1, 2, True),)
    result = replace(result, registration=replace(result.registration, checks=checks, search={HOSTILE: HOSTILE}))
    seen = in_browser(report(result, tmp_path))
    assert seen["text"].startswith("Registered") and "The correction is 123 m" in seen["text"][:100]
    assert seen["text"].count(HOSTILE) == 5 and "<b>&amp;" in seen["text"]
    assert (seen["title"], seen["scripts"], seen["images"], seen["fetched"]) == ("Registered: scene.tif", 1, 0, 0)
    assert [re.search(r"(\d+)%", seen[key])[1] for key in ("start", "slid", "dragged")] == ["50", "20", "75"]
    assert (seen["zoomed"], seen["panned"]) == ("80 60 160 120", "160 60 160 120")
    assert not seen["overflows"]


def test_a_refusal_says_why_first(tmp_path):
    text = in_browser(report(known_result(tmp_path, bands=speckle(), reason=HOSTILE), tmp_path))["text"]
    assert text.startswith("Refused") and HOSTILE in text[:150]
    assert "Failed" in text and "Best try: rejected" in text
    assert "CE90" not in text and "registered.tif" not in text


@pytest.mark.parametrize("form", ["utm", "none"])
def test_the_overlay_draws_the_map_where_it_was_and_where_it_is(tmp_path, form):
    page = report(known_result(tmp_path, SHIFT, form, bands=speckle()), tmp_path).read_text()
    corners = np.reshape([shape.bounds for shape in fields()[1][:4]], (-1, 2))
    for side, wanted in [("before", corners), ("after", SHIFT.inverse(corners))][form == "none" :]:
        assert np.linalg.norm(drawn(page, side)[:, None] - wanted, axis=2).min(axis=0).max() < 0.1
    assert (len(drawn(page, "before")) == 0) == (form == "none")
    assert "nan" not in re.sub(r'base64,[^"]*|\w{4,}', "", page)


@pytest.mark.parametrize("form", ["utm", "none"])
def test_a_scene_refused_before_any_search_has_a_report(tmp_path, form):
    result = known_result(tmp_path, form=form, bands=np.zeros(SIZE[::-1], np.float32))
    own = result.registration.georeferencing if form == "utm" else None
    page = report(
        replace(result, registration=Registration("Empty.", SIZE, own, had_georeferencing=bool(own))), tmp_path
    )
    assert "Empty." in page.read_text() and "No placement found" in page.read_text()


def test_a_large_scene_is_shown_where_its_matches_are(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "WHOLE_PX", 200)
    monkeypatch.setattr(pictures, "PART_PX", 100)
    page = report(known_result(tmp_path, SHIFT, bands=speckle()), tmp_path).read_text()
    assert "columns 4 to 104" in page and "shown above" in page


def test_plot_gives_both_overlays(tmp_path):
    matplotlib.use("agg")
    before, after = known_result(tmp_path, SHIFT, bands=speckle()).plot().axes
    lowest = [np.min(axes.collections[0].get_segments(), axis=(0, 1)) for axes in (before, after)]
    assert lowest[0] == pytest.approx([40, 40]) and SHIFT(lowest[1]) == pytest.approx([40, 40])
    assert after.get_ylim() == (SIZE[1], 0)
    matplotlib.pyplot.close("all")
