"""gpulog report, and the plots that it shares with the live page, in headless Chromium."""

import json

from support.browser import HOSTILE
from support.lines import line_at, step_line, write_lines
from support.processes import ROOT, read_set


def open_report(host, page, *files):
    host.tool("report", *files, "-o", "run.html").wait()
    return page.open((host.path / "run.html").as_uri())


def test_a_report_says_what_the_live_page_said_and_loads_nothing(host, page):
    daemon = host.daemon()
    host.demo("--steps", 200, "--fault", "nan").wait()
    host.producer("steps", ending="bad_address").wait(None)
    daemon.settle()
    live = {run["labels"]["app"]: run for run in json.loads(daemon.get("/page/runs"))["runs"]}
    open_report(host, page, daemon.log).expect(page.column("State"), ["died", "logged"])
    for row, app in zip(page.driver.find_elements("css selector", "#jobs tbody tr"), ["steps", "demo"]):
        row.click()
        assert page.texts("#verdict li") == [finding["text"] for finding in live[app]["findings"]] != []
    page.expect(lambda: page.plots()["residual"], ("NaN", "12.99 to 61.52; first NaN at step 100 in demo"))
    assert page.script("return performance.getEntriesByType('resource')") == []


def test_runs_lie_side_by_side_with_a_readout_zoom_and_a_log_scale(host, page):
    for name, scale in [("fast", 1e6), ("slow", 1e7)]:
        lines = [step_line(step, {"loss": scale / step**2}, session=name) for step in range(1, 1001)]
        write_lines(host.path / f"{name}.jsonl", lines)
    open_report(host, page, "fast.jsonl", "slow.jsonl").expect("#legend li", ["fast.jsonl", "slow.jsonl"])
    plot = page.plot("loss")
    area = plot.find_element("css selector", ".area")
    assert page.plots()["loss"] == ("1", "1 to 10,000,000") and page.texts(page.column("Steps/s")) == ["1", "1"]

    page.actions().move_to_element(area).perform()
    step, fast, slow = (float(part.split()[-1]) for part in page.plots()["loss"][1].replace(": f", ", f").split(", "))
    assert abs(fast * step**2 - 1e6) < 1 and abs(slow / fast - 10) < 1e-4

    plot.find_element("css selector", "button").click()
    labels = page.texts("figure:first-child .dygraph-axis-label-y")
    assert min(float(label.replace(",", "")) for label in labels if label) < 100 and "0" not in labels

    page.actions().move_to_element(area).click_and_hold().move_by_offset(80, 0).release().perform()
    ends = [int(page.find(selector).get_attribute("value")) for selector in ("#from", "#to")]
    assert 300 < ends[0] < ends[1] < 800
    page.driver.refresh()
    assert page.find("#to").get_attribute("value") == str(ends[1])
    page.actions().double_click(page.plot("loss").find_element("css selector", ".area")).move_to_element(
        page.find("h1")
    ).perform()
    page.expect(lambda: page.plots()["loss"][1], "1 to 10,000,000")


def test_names_stay_text_and_odd_values_draw(host, page):
    values = {HOSTILE: 1, "huge": 1.7e308, "never": "NaN", "zero": 0}
    lines = [step_line(None, values, app=HOSTILE, seq=0), step_line(None, {"huge": -1.7e308}, app=HOSTILE, seq=1)]
    lines.append(line_at(None, "error", HOSTILE, seq=2, at="a.cu:1", check="c", message=HOSTILE))
    open_report(host, page, write_lines(host.path / "log.jsonl", lines))
    page.expect(
        page.plots,
        {HOSTILE: ("1", "1 to 1"), "huge": ("-1.7e+308", "-1.7e+308 to 1.7e+308"),
         "never": ("NaN", "first NaN at value 1"), "zero": ("0", "0 to 0")},
    )  # fmt: skip
    for button in page.driver.find_elements("css selector", "figure button"):
        button.click()
    assert page.plots()["zero"][1] == "0 to 0; values up to 0 are not drawn"
    assert page.texts("#verdict li")[1] == "a.cu:1: " + HOSTILE.replace("\n", r"\n") and page.texts("img") == []


def test_the_first_releases_lines_make_a_report(host, page):
    open_report(host, page, ROOT / "tests/formats/lines-1.jsonl")
    page.expect(lambda: page.texts("#jobs td:nth-child(3)")[:1], ["died"])
    assert "open waits: 1 host thread at solver.hpp:79" in page.texts("#verdict li")[0]


def test_a_report_replaces_only_a_page_and_needs_a_line(host):
    log = write_lines(host.path / "log.jsonl", [step_line(1, {"x": 1})])
    before = log.read_text()
    assert "not a web page" in host.tool("report", log, "-o", log).wait(1).err and log.read_text() == before
    for _ in range(2):
        host.tool("report", log, "-o", "run.html").wait()
    assert "no line passes" in host.tool("report", log, "--app", "x", "-o", "run.html").wait(1).err
    assert "No space left" in host.tool("report", log, "-o", "/dev/full").wait(1).err


def test_a_report_finds_a_nan_that_was_rotated_away_and_says_what_it_covers(host, page):
    command = host.producer_command("steps", n=30_000, nan_at=11)
    host.tool("run", "--log-file", "log.jsonl", "--log-budget", "300kB", "--", *command).wait()
    open_report(host, page, "log.jsonl").expect("#verdict li", ["step 11: first NaN in solve/norm half"])
    assert page.texts("#scope") == [f"Its values here begin at step {read_set(host.path / 'log.jsonl')[0]['step']:,}."]
    open_report(host, page, "log.jsonl", "--step", "29990-")
    page.expect("#scope", ["This covers only the lines that pass --step 29990-. Its values here begin at step 29,990."])


def test_the_rank_that_failed_opens_first_and_selected_text_is_never_anothers(host, page):
    check = line_at(1, "error", rank=1, session="b", at="a.cu:1", check="c", message="check failed: c")
    ends = [
        line_at(2, "error", rank=0, seq=-1, event="producer_died", message="m"),
        line_at(2, "error", rank=1, session="b", seq=-1, event="producer_failed", message="m", fields={"status": 1}),
    ]
    open_report(host, page, write_lines(host.path / "log.jsonl", [check, check, *ends]))
    page.expect("#verdict li", ["step 2: it ended with exit status 1", "step 1: a.cu:1: check failed: c"])
    assert page.texts(page.column("Step")) == ["2", "2"]
    page.script("document.querySelector('#jobs tbody tr').focus()")
    page.script("getSelection().selectAllChildren(document.querySelector('#verdict'))")
    page.press("ARROW_DOWN", "ENTER")
    page.expect("#verdict li", ["step 2: it died, without closing its session"])
