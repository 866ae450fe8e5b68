"""report.html in a real browser, and users' text in every output."""

import csv
import json
import os
import shutil
from contextlib import suppress

import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect, sync_playwright

import hlosim
from support.ideal import GB, Program, tier, topology
from support.reported import reduce_then_dots, with_sources

NAME = "<img src=x onerror=alert(1)> $\\frac{$ \u6a21\u578b \x1b[31m"
OP_NAME = "=1+1</script><b>bold</b>{{ 7 * 7 }}%{x}"
FILE = "@<i>model.py"
NETWORK = topology(tier("switch", 4, name="<u>fabric</u>"))


@pytest.fixture(scope="module")
def marked_up(tmp_path_factory):
    """A dot of 20 ms, then all-reduces of 150, 3 and 30 ms."""
    program, folder = Program(4), tmp_path_factory.mktemp("marked")
    program.dot()
    for size_bytes in (GB, GB // 50, GB // 5):
        program.collective("all-reduce", size_bytes)
    result = hlosim.simulate(with_sources(program.text, FILE, OP_NAME), NETWORK, name=NAME)
    result.save(folder)
    return result, folder


def test_a_formula_stays_text_in_the_csv_and_as_it_is_in_the_frame(marked_up):
    result, folder = marked_up
    with (folder / "events.csv").open(newline="") as file:
        row = next(csv.DictReader(file))
    assert (row["op_name"], row["source"]) == (f"'{OP_NAME}", f"'{FILE}:3")
    assert result.events["op_name"][0] == OP_NAME


def test_names_drive_neither_a_terminal_nor_a_notebook(marked_up):
    result, _ = marked_up
    assert "\x1b" not in str(result) and "\\x1b[31m" in str(result)
    html = result._repr_html_()
    assert "&lt;img src=x" in html
    assert not any(tag in html for tag in ("<img src=x", "<b>bold", "<u>", "<i>model"))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("HLOSIM_NEEDS_BROWSER"):
        pytest.skip("needs Chromium; run: make browser")
    assert chromium, "run: make browser"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def open_report(browser):
    """Fails the test on any console error, dialog, or request beyond the file itself."""
    page, problems, requests = browser.new_page(offline=True), [], []
    page.set_default_timeout(120_000)
    expect.set_options(timeout=60_000)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))

    def load(folder):
        page.goto((folder / "report.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield load
    assert problems == [] and requests == [page.url]
    page.close()


def point_at(page, time_ms, row):
    """Where the timeline draws that time in that row. One call, since a redraw may come between."""
    return page.evaluate(
        """([time, row]) => {
            const [left, right] = timeline.layout.xaxis.range;
            const area = timeline.querySelector(".nsewdrag").getBoundingClientRect();
            const ticks = [...timeline.querySelectorAll(".ytick")];
            const tick = ticks.findLast((t) => t.textContent.includes(row)).getBoundingClientRect();
            return [area.x + area.width * (time - left) / (right - left), tick.y + tick.height / 2];
        }""",
        [time_ms, row],
    )


def repeat_until(page, gesture, condition):
    """A redraw drops a hover, and a busy machine splits a double click, so a user tries again."""
    for _ in range(10):
        gesture()
        with suppress(PlaywrightTimeout):
            return page.wait_for_function(f"() => {condition}", timeout=5000)
    pytest.fail(f"never true: {condition}")


def hover(page, time_ms, row, *texts):
    def move():
        page.mouse.move(0, 0)
        page.mouse.move(*point_at(page, time_ms, row), steps=2)

    shown = 'timeline.querySelector(".hovertext")?.textContent'
    repeat_until(page, move, f"{json.dumps(texts)}.every((text) => {shown}?.includes(text))")


def both_plots_show(left_ms, right_ms):
    is_near = f"(x, n) => Math.abs(x - {[left_ms, right_ms]}[n]) < 1"
    return f"[timeline, memory].every((plot) => plot.layout.xaxis.range.every({is_near}))"


def test_hover_zoom_and_sorting_work_and_markup_stays_text(marked_up, open_report):
    page = open_report(marked_up[1])
    expect(page.locator("h1")).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator("td", has_text="bold").first).to_have_text(OP_NAME)
    assert page.locator("img, u, td b, td i").count() == 0

    def drag():
        page.mouse.move(*point_at(page, 160, "collective"))
        page.mouse.down()
        page.mouse.move(*point_at(page, 180, "collective"), steps=3)
        page.mouse.up()

    def double_click():
        page.mouse.dblclick(*point_at(page, 165, "collective"))

    hover(page, 100, "collective", "150 ms, from 20 ms", "all-reduce, 1 GB", FILE, OP_NAME)
    repeat_until(page, drag, both_plots_show(160, 180))
    hover(page, 171.5, "collective", "3 ms, from 170 ms")
    repeat_until(page, double_click, both_plots_show(0, 203))

    table = page.locator("section", has_text="Exposed collectives")
    sizes = table.locator("td:nth-child(4)")
    for order in (["1 GB", "200 MB", "20 MB"], ["20 MB", "200 MB", "1 GB"]):
        table.locator("th", has_text="Size").click()
        expect(sizes).to_have_text(order)


def test_a_comparison_shows_both_timelines_the_gains_and_what_moved(tmp_path, open_report):
    hlosim.compare(reduce_then_dots().text, topology=NETWORK, passes="overlap").save(tmp_path)
    page = open_report(tmp_path)
    expect(page.locator("#waterfall")).to_contain_text("latency-hiding-scheduler")
    expect(page.locator("#waterfall")).to_contain_text("-100 ms")
    expect(page.locator("#timeline .ytick", has_text="compute")).to_have_count(2)
    expect(page.locator("section", has_text="Ops that moved")).to_contain_text("matmul")
    page.locator("#timeline").scroll_into_view_if_needed()
    hover(page, 50, "compute", "100 ms, from 0")


def test_the_names_of_two_sides_stay_text_in_plots(tmp_path, open_report):
    other = topology(tier("switch", 4, 5), name="<b>$\\frac{$</b>")
    hlosim.compare(reduce_then_dots().text, topology=NETWORK, topology2=other).save(tmp_path)
    page = open_report(tmp_path)
    for plot in ("#waterfall", "#timeline", "#memory"):
        expect(page.locator(plot)).to_contain_text(other["name"])
