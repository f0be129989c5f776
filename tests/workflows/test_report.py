"""The pages in a real browser, and `Result.plot`."""

import base64
import io
import re
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pyproj
import pytest
from browser import PHONE, chromium, cut_off, visit
from known_results import SHIFT, SIZE, WARP, fields, known_result, speckle
from PIL import Image

import sar2map
from sar2map.pipeline.registration import Check, ErrorMap, Registration
from sar2map.workflows.evaluation.run import Evaluation
from sar2map.workflows.evaluation.scenes import SCENE_SWEEPS
from sar2map.workflows.report import write

HOSTILE = "</title><script>document.title='ran'</script><img src=x onerror=alert(1)>$name{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return report(with_errors(known_result(folder, SHIFT, bands=speckle())), folder)


def report(result, folder):
    return result.write(folder / "out", True, "report")["report"]


def changed(result, **fields):
    return replace(result, registration=replace(result.registration, **fields))


def with_errors(result):
    """The error is worst around column 280 and row 40."""
    ce90_m = np.full((15, 20), 2.5)
    ce90_m[2, 17] = 40
    accuracy = replace(result.accuracy, east_m=72.5, north_m=45.0, turn_deg=0.0, scale=1.0)
    return changed(result, errors=ErrorMap(16, ce90_m), accuracy=accuracy)


def drawn(page, side):
    path = re.search(rf'id="{side}".*?<path d="([^"]*)"', page)[1]
    return np.array(path.replace("M", " ").split(), float).reshape(-1, 2)


def tiles(page):
    """The box and the pixels of each picture of the scene."""
    found = re.findall(r'<image x="(\d+)" y="(\d+)" width="(\d+)" height="(\d+)" href="[^"]*jpeg;base64,([^"]*)', page)
    return [(list(map(int, box)), Image.open(io.BytesIO(base64.b64decode(text)))) for *box, text in found]


def view(page):
    """Left, top, width and height, on which the scene and both sets of lines must agree."""
    (box,) = {each.get_attribute("viewBox") for each in page.locator("#stage > svg, #stage [data-layer] > svg").all()}
    return [round(float(number), 3) for number in box.split()]


def split(page):
    return int(re.search(r"(\d+)[.\d]*%", page.evaluate("getComputedStyle(after).clipPath"))[1])


def test_the_page_works_offline_and_text_stays_text(browser, tmp_path):
    result = known_result(tmp_path / "<b>&amp;", WARP, bands=speckle(), columns={HOSTILE: [HOSTILE] * 5})
    result.sources.detected["maps"]["layers"][0]["where"] = HOSTILE
    result = changed(result, checks=(Check(HOSTILE, HOSTILE, 1, 2, True),), search={HOSTILE: HOSTILE}, notes=(HOSTILE,))
    with visit(browser, report(result, tmp_path)) as page:
        text = page.inner_text("body")
        assert text.count(HOSTILE) == 6 and "<b>&amp;" in text
        assert (page.title(), page.locator("script, img").count()) == ("Registered: scene.tif", 1)
        assert cut_off(page) == []


def test_it_leads_with_one_error_and_says_which_way_and_where_it_is_worst(browser, plain):
    with visit(browser, plain) as page:
        assert re.findall(r"[\d.]+ m\b", page.inner_text(".lead")) == ["2.5 m"]
        text = page.inner_text("header")
        assert "moved 72 m east and 45 m north" in text and "7 m" not in text
        assert re.search(r"north-east of the scene, at column 2(79|81) and row (39|41) \(48.74\d+° N, 1.95\d+° E", text)
        assert "does not confirm" in text and "at least 7.5" in page.inner_text(".checks")
        page.click("header button")
        left, top, width, height = view(page)
        assert width < SIZE[0] / 2 and left < 280 < left + width and top < 40 < top + height


def test_the_viewer_works_by_keyboard_alone(browser, plain):
    with visit(browser, plain) as page:
        press = page.keyboard.press
        for _ in range(page.locator("button, input:visible").count() + 1):
            press("Tab")
        assert page.evaluate("document.activeElement.id") == "stage"
        seen = []
        for key in "+", "ArrowRight", "ArrowUp", "-", "+", "0":
            press(key)
            seen.append(view(page))
        whole, middle = [0, 0, *SIZE], [80, 60, 160, 120]
        assert seen == [middle, [100, 60, 160, 120], [100, 40, 160, 120], whole, middle, whole]
        page.focus("#swipe")
        press("Home")
        assert (split(page), view(page)) == (0, whole)
        for name in "error", "residuals", "lines", "coverage":
            assert not page.is_visible(f".key[data-layer={name}]")
            page.press(f"[name={name}]", "Space")
            assert page.is_visible(f".key[data-layer={name}]") and page.is_visible(f"g[data-layer={name}]")


def test_the_wheel_zooms_about_the_pointer_and_the_scale_follows(browser, plain):
    with visit(browser, plain) as page:
        frame = page.locator("#stage").bounding_box()

        def at(across):
            return frame["x"] + across * frame["width"], frame["y"] + frame["height"] / 2

        def drag(start, end):
            page.mouse.move(*at(start))
            page.mouse.down()
            page.mouse.move(*at(end))
            page.mouse.up()

        drag(0.5, 0.755)
        assert split(page) == 75
        page.mouse.move(*at(0.25))
        page.mouse.wheel(0, -500)
        page.wait_for_selector("#stage.zoomed")
        assert view(page) == pytest.approx([60, 90, 80, 60], abs=0.5)
        assert page.inner_text("#scale") == "200 m"
        assert page.locator("#scale div").bounding_box()["width"] == pytest.approx(frame["width"] / 4, rel=0.01)
        drag(0.6, 0.1)
        assert view(page) == pytest.approx([100, 90, 80, 60], abs=0.5)
        page.click("#reset")
        assert view(page) == [0, 0, *SIZE]


def test_after_back_the_picture_agrees_with_the_controls(browser, plain):
    with visit(browser, plain) as page:
        page.fill("#swipe", "20")
        page.check("[name=error]")
        page.click("#in")
        page.click("a[href='result.json']")
        page.wait_for_url("**/result.json")
        page.go_back()
        page.wait_for_selector("#stage.zoomed")
        assert (page.input_value("#swipe"), split(page), view(page)) == ("20", 20, [80, 60, 160, 120])
        assert page.is_checked("[name=error]") and page.is_visible("g[data-layer=error]")


@pytest.mark.parametrize("form", ["utm", "rotated", "turned", "gcps", "degrees"])
def test_the_compass_and_the_scale_are_true(tmp_path, form):
    result = known_result(tmp_path, form=form, bands=speckle())
    page = report(result, tmp_path).read_text()
    steps = {name: xy for name, *xy in re.findall(r'class="([NE])"[^>]*matrix\((\S+) (\S+)', page)}
    pixels = np.array([(0, 0), steps["N"], steps["E"], (1, 0)], float) + np.divide(SIZE, 2)
    to_degrees = pyproj.Transformer.from_crs(result.crs, 4326, always_xy=True).transform
    lons, lats = to_degrees(*result.pixel_to_map(*pixels.T))
    azimuths, _, distances_m = pyproj.Geod(ellps="WGS84").inv([lons[0]] * 3, [lats[0]] * 3, lons[1:], lats[1:])
    assert azimuths[:2] == pytest.approx([0, 90], abs=0.1)
    assert float(re.search('data-column-m="([^"]*)', page)[1]) == pytest.approx(distances_m[2], rel=1e-3)


def test_a_refusal_says_why_first(browser, tmp_path):
    with visit(browser, report(known_result(tmp_path, form="none", bands=speckle(), reason=HOSTILE), tmp_path)) as page:
        text = page.inner_text("body")
        assert cut_off(page) == []
        assert not page.is_visible("#compass") and page.inner_text("#scale").endswith(" px")
    assert text.startswith("Refused") and HOSTILE in text[:150]
    assert "Failed" in text and "at least 7.5" in text and "Best try: rejected" in text
    assert "CE90" not in text and "registered.tif" not in text


def test_a_refusal_shows_the_options_that_were_given_also_when_it_is_reopened(tmp_path):
    known_result(tmp_path, bands=np.zeros(SIZE[::-1], np.float32))
    options = {"search_radius": 250, "where": "name <> 'gone'", "model": "auto"}
    sar2map.register(tmp_path / "scene.tif", tmp_path / "map.gpkg", **options).write(tmp_path / "first", outputs="")
    page = report(sar2map.load(tmp_path / "first"), tmp_path).read_text()
    shown = re.findall("<code>(.*?)</code> (.*?)<br>", page)
    assert shown == [("--search-radius", "250"), ("--where", "name &lt;&gt; &#39;gone&#39;")]


def test_nothing_is_cut_off_on_a_phone_or_on_paper(browser, plain):
    with visit(browser, plain, viewport=PHONE) as page:
        for box in page.locator("[type=checkbox]").all():
            box.check()
        assert cut_off(page) == []
        assert not page.is_visible(".tools") and page.is_visible("#scale span")
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 3


def test_an_evaluation_is_whole_on_a_phone_and_on_paper_and_its_swatches_show_in_the_dark(browser, tmp_path):
    def nothing(data, model):
        return np.full(len(data), -1)

    matchers = {"a_matcher_with_quite_a_long_name_" * 2: nothing, HOSTILE: nothing}
    lines = sar2map.evaluate(matchers=matchers, sweeps="replaced", trials=2, workers=1)
    rows = {"sweep": "relief", "level": [2, 2, 5, 5], "seed": 0, "matcher": [*matchers] * 2, "outcome": "right"}
    trials = pd.DataFrame(rows).assign(error_px=0.3, seconds=1, failure="")
    scenes = Evaluation(trials, {"relief": SCENE_SWEEPS["relief"]}, {"tolerance (px)": 2.0})
    for evaluation in lines, scenes:
        with visit(browser, evaluation.write(tmp_path, True)["report"], color_scheme="dark") as page:
            page.click("summary")
            swatch = np.array(Image.open(io.BytesIO(page.locator(".key i").last.screenshot())).convert("L"))
            assert np.ptp(swatch) > 150 and HOSTILE in page.inner_text("header")
            assert cut_off(page) == []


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


def test_a_scene_is_not_silently_reduced(tmp_path):
    page = report(changed(known_result(tmp_path, SHIFT, bands=speckle(size=(1500, 240))), size=(1500, 240)), tmp_path)
    assert [(box, image.size) for box, image in tiles(page.read_text())] == [([0, 0, 1500, 240], (1500, 240))]


def test_a_large_scene_has_close_looks_at_its_worst_place_with_data_and_at_its_matches(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "WHOLE_PX", 200)
    monkeypatch.setattr(write.Picture, "overview", lambda scene: write.Picture.of(scene, (0, 0, *SIZE), 4))
    bands = speckle()
    bands[200:] = np.nan
    result = with_errors(known_result(tmp_path, SHIFT, bands=bands))
    result.registration.errors.ce90_m[-1, 0] = 500
    page = report(result, tmp_path).read_text()
    (_, overview), *looks = tiles(page)
    assert overview.size == (80, 60) and "reduced 4 times" in page
    assert all(list(image.size) == box[2:] for box, image in looks)
    for (column, row), ((left, top, width, height), _) in zip([(280, 40), (54, 64)], looks, strict=True):
        assert left < column < left + width and top < row < top + height


def test_plot_gives_both_overlays(tmp_path):
    matplotlib.use("agg")
    before, after = known_result(tmp_path, SHIFT, bands=speckle()).plot().axes
    lowest = [np.min(axes.collections[0].get_segments(), axis=(0, 1)) for axes in (before, after)]
    assert lowest[0] == pytest.approx([40, 40]) and SHIFT(lowest[1]) == pytest.approx([40, 40])
    assert after.get_ylim() == (SIZE[1], 0)
    matplotlib.pyplot.close("all")
