"""Nothing is silently off."""

import signal

import pytest

from support.processes import sanitizer
from support.python import run_python


def test_a_program_that_never_opens_a_session_is_told_once_at_its_exit(either):
    printed = either.producer("no_session").wait().err
    assert printed.count("\n") == printed.count("no session was opened") == printed.count("gpulog::Session") == 1
    assert either.producer("no_session", env={"GPULOG_DISABLE": 1}).wait().err == ""


def test_a_host_assert_says_what_failed_without_a_session(host):
    printed = host.producer("no_session", fail=True).wait(-signal.SIGABRT).err
    assert "misuse.cu" in printed and 'assert failed: !options.on("fail")' in printed


def test_a_forked_child_that_logs_is_told_once(host):
    if sanitizer() == "tsan":
        pytest.skip("ThreadSanitizer cannot follow a forked child that starts threads")
    host.daemon()
    printed = host.producer("child_logs").wait().err
    assert printed.count("\n") == printed.count("a forked child cannot log") == 1


def test_a_program_that_uses_no_site_hears_nothing(host):
    assert run_python(host, "").err == ""


def test_init_opens_a_session_that_later_records_share(host):
    daemon = host.daemon()
    script = f"""
        import urllib.request
        gpulog.init("early")
        gpulog.flush()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
        assert 'gpulog_producer_info{{app="early"' in opener.open("{daemon.url}/metrics").read().decode()
        gpulog.info("later")
    """
    run_python(host, script)
    daemon.account(1)
    assert daemon.scrape().total("gpulog_producer_exits_total") == 1
