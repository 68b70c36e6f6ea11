"""The live page, in headless Chromium."""

import re
import signal
import time

import pytest

from support.browser import HOSTILE
from support.processes import eventually
from support.python import start_python

LOG_WHAT_IS_TYPED = """
    import sys
    for line in sys.stdin:
        for values in eval(line, {"nan": float("nan")}):
            gpulog.step()
            gpulog.log(values)
"""


def typed_job(host, values, **environment):
    """Takes an expression for a list of steps, each a dict of fields, and more with `resume`."""
    return start_python(host, LOG_WHAT_IS_TYPED, env=environment).resume(values)


def test_trouble_comes_first_with_its_verdict_and_shows_in_the_title(host, page):
    daemon = host.daemon('stall_after = "1s"')
    page.open(daemon.url)
    eventually(page.find("#empty").is_displayed)
    for rank, fault in enumerate([[], [], ["--fault", "hang"]]):
        host.demo("--steps", 10**5, "--rate", 50 if fault else 12, *fault, env={"RANK": rank, "SLURM_JOB_ID": 4711})
    host.demo("--steps", 200, "--fault", "nan", env={"GPULOG_APP": "tuning"}).wait()
    page.expect(page.column("State"), ["stalled", "finished", "running", "running"])
    assert page.texts(page.column("First NaN")) == ["–", "step 100", "–", "–"]
    assert page.driver.title == "⚠ demo: stalled (+1) – gpulog"
    stuck = r"step 100: stuck: 1 host thread at solver.hpp:\d+ for [\d.]+ s \(cell 777 waits for a flag\)"
    assert re.fullmatch(stuck, page.texts("#verdict li")[0])

    rows = page.driver.find_elements("css selector", "#jobs tbody tr")
    rows[1].click()
    first_nan, check = page.texts("#verdict li")
    assert first_nan == "step 100: first NaN in redirect/progress residual; 2 more fields followed"
    assert re.match(r"step 100: solver.hpp:\d+: check failed: .*: cell 12345 has the residual -?nan", check)
    page.plot("residual")
    page.photograph("nan", 1)

    rows[2].click()
    page.expect(lambda: list(page.plots()), ["alpha", "residual", "beta", "seconds per step"])
    assert set(page.texts("#kernels td:first-child")) == {"restart", "apply", "advance", "redirect"}
    page.find("#ranks").click()
    page.expect("#legend li", ["rank 0", "rank 1", "rank 2"])

    background = "return getComputedStyle(document.body).backgroundColor"
    light = page.script(background)
    page.photograph("light", 15)
    page.find("#theme").click()
    assert page.script(background) != light
    page.photograph("dark")
    loaded = page.script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(name.startswith(daemon.url) for name in loaded)


def test_a_plot_is_whole_on_first_load_keeps_a_spike_and_says_nan(host, page):
    daemon = host.daemon()
    job = typed_job(host, "({'z': 5000 if i == 12345 else 1 + i % 7 / 100, 'a': 1} for i in range(1, 30001))")
    eventually(lambda: daemon.scrape().total("gpulog_step") == 30_000, 60)
    page.open(daemon.url)
    page.expect(lambda: page.plots().get("z"), ("1.05", "1 to 5,000"))
    assert {"10,000", "20,000", "4,000"} <= set(page.texts("figure:first-child .dygraph-axis-label"))

    job.resume("[{'z': nan, 'a': nan}]")
    page.expect(lambda: page.plots()["z"], ("NaN", "1 to 5,000; first NaN at step 30,001"))
    page.expect("#verdict li", ["step 30001: first NaN in python/log z; 1 more field followed"])


def test_a_step_every_three_seconds_is_a_third_of_a_step_a_second(host, page):
    page.open(host.daemon().url)
    host.producer("steps", n=100, nap_every=1, nap_us=3_000_000)
    page.expect(page.column("Steps/s"), ["0.33"])
    for _ in range(8):
        time.sleep(0.5)
        assert page.texts(page.column("Steps/s")) == ["0.33"]


def test_rows_are_stale_while_the_daemon_is_paused_and_no_longer(host, page):
    daemon = host.daemon()
    job = typed_job(host, "[{'x': 1}]")
    page.open(daemon.url).expect(page.column("State"), ["running"])
    daemon.signal(signal.SIGSTOP)
    time.sleep(4)
    page.expect(page.column("State"), ["stale, was running"])
    assert page.texts("#connection") == ["cannot read the daemon: it does not answer"]
    daemon.signal(signal.SIGCONT)
    page.expect(page.column("State"), ["running"])
    job.resume("[{'x': 2}]")
    page.expect(lambda: page.plots()["x"], ("2", "1 to 2"))
    gaps = """
        const asked = performance.getEntriesByType('resource').filter(({name}) => name.endsWith('/runs'));
        return asked.slice(1).map(({startTime}, i) => startTime - asked[i].responseEnd);
    """
    eventually(lambda: len(page.script(gaps)) > 2)
    assert max(page.script(gaps)) < 10_000, "the wait for a paused daemon was taken for load"


def test_plots_verdict_and_choice_outlive_a_restart_of_the_daemon(host, page):
    daemon = host.daemon()
    typed_job(host, "[{'x': nan}]", GPULOG_APP="first")
    job = typed_job(host, "[{'x': 1}, {'x': nan}, {'x': 2}]", GPULOG_APP="second")
    page.open(daemon.url).expect(page.column("First NaN"), ["step 1", "step 2"])
    page.find("#jobs tbody tr:last-child").click()
    page.expect(lambda: page.plots().get("x"), ("2", "1 to 2; first NaN at step 2"))
    for value in (3, 4):
        daemon.stop()
        page.expect(page.column("State"), ["stale, was running"] * 2)
        daemon = host.daemon(arguments=["--listen", daemon.url.removeprefix("http://")])
        eventually(lambda: len(host.status()) == 2)
        job.resume(f"[{{'x': {value}}}]")
        page.expect(lambda: page.plots().get("x"), (f"{value}", f"1 to {value}; first NaN at step 2"))
        assert page.texts("#title")[0].startswith("second")
        assert page.texts("#verdict li") == ["step 2: first NaN in python/log x"]


def test_the_open_page_keeps_a_crash_that_the_daemon_has_forgotten(host, page):
    daemon = host.daemon('keep_finished = "3s"')
    page.open(daemon.url)
    host.producer("steps", ending="bad_address").wait(None)
    host.producer("steps", env={"GPULOG_APP": "healthy"}).wait()
    page.expect(page.column("State"), ["died", "finished"])
    page.expect(page.column("State"), ["died"])
    eventually(page.find("#forget").is_displayed)
    assert page.texts("#verdict li") == ["step 10: it died, without closing its session"]
    assert page.plots()["low"] == ("10", "1 to 10") and not page.find("#empty").is_displayed()
    page.find("#forget").click()
    assert page.driver.title == "gpulog"


def test_a_rerun_is_a_row_of_its_own_and_can_be_laid_over_the_first(host, page):
    page.open(host.daemon().url)
    first = host.producer("steps", nan_at=3).wait()
    second = host.producer("steps", n=20).wait()
    page.expect(page.column("Step"), ["10", "20"])
    assert page.texts(page.column("First NaN")) == ["step 3", "–"]
    page.find("#jobs tbody tr:last-child input").click()
    page.expect(lambda: page.plots().get("low"), ("10", "1 to 20"))
    assert first.pid != second.pid and len(set(page.texts("#legend li"))) == 2


def test_a_token_is_refused_trimmed_and_remembered(host, page):
    (host.path / "token").write_text("s3cret")
    page.open(host.daemon('[http]\ntoken_file = "token"').url)
    host.producer("steps").wait()
    for wrong in ("guess", "ünknown"):
        page.driver.refresh()
        eventually(page.find("#token").is_displayed)
        page.find("#token").send_keys(wrong + "\n")
        page.expect("#connection", ["cannot read the daemon: the token was refused"])
    page.find("#token").send_keys(" s3cret \n")
    page.expect(page.column("Step"), ["10"])
    page.driver.refresh()
    page.expect(page.column("Step"), ["10"])
    assert not page.find("#token").is_displayed()


def test_a_hundred_jobs_and_hostile_names(host, page):
    daemon = host.daemon()
    for rank in range(99):
        host.producer("steps", env={"RANK": rank}).wait()
    host.producer("oddities", env={"GPULOG_APP": HOSTILE, "GPULOG_LABELS": "constructor=<b>x"}).wait()
    page.open(daemon.url).expect(page.column("Rank"), ["–", *map(str, range(99))])
    assert page.texts("#jobs tbody tr:first-child bdi") == [HOSTILE, "constructor <b>x"]
    assert page.texts("img, td b") == [] and page.driver.title.endswith("__proto__: lost records – gpulog")
    page.find("#job-filter").send_keys("RANK 42")
    assert page.texts("#title")[0].startswith("steps · rank 42 · pid")


@pytest.mark.parametrize("width", [400, 1280])
def test_long_names_and_many_fields_leave_what_matters_in_view(host, page, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    script = """
        gpulog.init("long_" * 30 + "app_end")
        with gpulog.timer("kernel_" * 30 + "kernel_end"):
            gpulog.step()
            gpulog.log({"layer." * 30 + f"field_{i}": i for i in range(500)})
        input()
    """
    page.open(host.daemon().url)
    start_python(host, script, env={"RANK": 13})
    page.expect(page.column("State"), ["running"])
    eventually(lambda: page.texts("#kernels td") and page.texts("figure .readout")[:1] == ["0 to 0"])
    is_end_in_view = """
        const element = document.querySelector(arguments[0]);
        const range = new Range();
        range.setStart(element.firstChild, Math.max(element.firstChild.length - 7, 0));
        range.setEnd(element.firstChild, element.firstChild.length);
        const {left, right, top} = range.getBoundingClientRect();
        return [left + 1, right - 1].every(x => element.contains(document.elementFromPoint(x, top + 5)));
    """
    parts = [
        page.column("Rank"),
        page.column("State"),
        "#jobs bdi",
        "#kernels bdi",
        "#kernels td:last-child",
        "figure bdi",
    ]
    page.photograph(f"width-{width}")
    assert [part for part in parts if not page.script(is_end_in_view, part)] == []
    assert page.script("return document.documentElement.scrollWidth") <= width
    assert len(page.texts("figure")) == 60 and len(page.texts("figure:has(canvas)")) < 10


def test_focus_choice_and_selection_outlive_refreshes_and_a_reload(host, page):
    daemon = host.daemon()
    jobs = [typed_job(host, "[{'x': 1}, {'x': 7}]", RANK=rank) for rank in range(3)]
    page.open(daemon.url).expect(page.column("Step"), ["2"] * 3)
    page.press("TAB", "TAB", "TAB", "TAB", "ARROW_DOWN", "ENTER", "ARROW_DOWN", "SPACE")
    focus = page.focus()
    assert page.texts(f"#{focus} td:nth-child(2)") == ["2"]
    jobs[2].resume("[{'x': nan}]")
    page.expect(page.column("Rank"), ["2", "0", "1"])
    for _ in ("before a reload", "after it"):
        page.expect("#legend li", ["rank 1", "rank 2"])
        assert page.focus() == focus
        page.driver.refresh()

    page.plot("x")
    while not page.focus().startswith("plot-"):
        page.press("TAB")
    page.press("HOME", "ARROW_RIGHT")
    page.expect(lambda: page.plots()["x"], ("7", "step 2: rank 1: 7, rank 2: 7"))

    page.script("getSelection().selectAllChildren(document.querySelector('figure .last'))")
    jobs[1].resume("[{'x': 8}]")
    page.expect(page.column("Step"), ["3", "2", "3"])
    time.sleep(1.5)
    assert page.script("return getSelection().toString()") == "7"
    page.script("getSelection().empty()")
    page.expect(lambda: page.plots()["x"][0], "8")
