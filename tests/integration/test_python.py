"""The Python package. What needs NumPy is skipped without it."""

import ctypes.util
import math
from pathlib import Path

import pytest

from support.processes import ROOT
from support.python import needs, run_python


def test_numbers_and_messages_keep_their_types(host):
    daemon = host.daemon()
    script = """
        gpulog.init("trainer", first_step=7)
        gpulog.step()
        gpulog.log({"train/loss": 0.1}, big=2**64 - 1, low=-(2**63), flag=True, nan=float("nan"))
        gpulog.info("epoch {epoch} at {:.1f}%", 12.34, epoch=3, note='a "b"')
        gpulog.debug("hidden")
        gpulog.set_level("DEBUG")
        gpulog.debug("a {dict} as text")
        gpulog.error("{long}", long="é" * 2000)
    """
    run_python(host, script)
    numbers, epoch, text, long = daemon.account(4)[0]
    assert numbers["fields"] == {"train/loss": 0.1, "big": 2**64 - 1, "low": -(2**63), "flag": True, "nan": "NaN"}
    assert (numbers["app"], numbers["step"], numbers["kernel"], numbers["record"]) == ("trainer", 7, "python", "log")
    assert (epoch["message"], epoch["fields"]) == ('epoch 3 at 12.3% note=a "b"', {"epoch": 3, "note": 'a "b"'})
    assert (epoch["at"], epoch["function"], epoch["step"]) == ("script.py:6", "<module>", 7)
    assert (text["level"], text["message"]) == ("debug", "a {dict} as text")
    assert long["message"] == "é" * 511 + "[...]"
    assert daemon.scrape().one("gpulog_value", field="train/loss") == 0.1
    assert daemon.scrape().one("gpulog_nonfinite_total", field="nan") == 1


def test_pythons_own_formats_and_any_number_of_values_work(host):
    daemon = host.daemon()
    run_python(
        host,
        """
        gpulog.info("{a:.2f} {b:,}", a=3, b=10000)
        gpulog.log({f"v{i}": i for i in range(70)}, record="many")
    """,
    )
    message, *records = daemon.account(3)[0]
    assert message["message"] == "3.00 10,000 a=3 b=10000"
    assert [(line["record"], len(line["fields"])) for line in records] == [("many", 64), ("many", 6)]


def test_the_first_nan_of_each_of_many_fields_is_told(host):
    daemon = host.daemon()
    script = """
        for bad in ({1}, {1, 33}, {1, 33, 63}):
            gpulog.step()
            gpulog.log({f"v{i}": float("nan" if i in bad else i) for i in range(64)})
    """
    run_python(host, script)
    daemon.settle()
    told = [(line["step"], line["fields"]["field"]) for line in daemon.lines(event="non_finite")]
    assert told == [(1, "v1"), (2, "v33"), (3, "v63")]


def test_text_that_differs_each_time_does_not_fill_the_catalog(host):
    daemon = host.daemon()
    run_python(host, 'for i in range(70_000): gpulog.info(f"row {i}", i=i)')
    assert daemon.account(70_000)[1] == {}


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("log(loss='high')", "TypeError: gpulog: loss is a str"),
        ("log({'': 1})", "ValueError: gpulog: a name is ''"),
        ("log({'x' * 300: 1})", "names of 1 to 256 bytes"),
        ("info('{a} {b}', a=1)", "do not match the placeholders"),
        ("info('{a:.2f}', a='text')", "Unknown format code 'f'"),
        ("watch('x', [1, 2])", "neither __dlpack__"),
        ("set_level('loud')", "expected one of trace"),
    ],
)
def test_a_bad_call_says_why(host, call, error):
    assert error in run_python(host, f"gpulog.{call}", status=1).err


def test_forked_workers_log_on_their_own_and_end_cleanly(host):
    daemon = host.daemon()
    script = """
        import multiprocessing
        gpulog.info("before")
        def work(i): gpulog.info("worker {i}", i=i)
        workers = [multiprocessing.get_context("fork").Process(target=work, args=(i,)) for i in range(3)]
        for worker in workers: worker.start()
        for worker in workers: worker.join()
        gpulog.info("after")
    """
    run_python(host, script)
    assert len({line["pid"] for line in daemon.account(5)[0]}) == 4
    assert daemon.scrape().one("gpulog_producer_exits_total", outcome="closed") == 4


def test_numpy_arrays_in_any_layout_and_through_dlpack(host):
    needs("numpy")
    daemon = host.daemon()
    script = """
        import numpy
        x = numpy.arange(-6, 18, dtype="float32").reshape(2, 3, 4)
        class Bare:
            __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__
        bad = numpy.array([1, numpy.nan, -numpy.inf, 3], dtype="float16")
        gpulog.watch({"x": x, "part": x[::-1, 1, ::2].astype("int8")[:, ::-1], "bare": Bare(),
                      "bad": bad, "none": x[:0]})
        gpulog.log(a=numpy.float32(0.1), b=numpy.uint8(200))
    """
    run_python(host, script)
    daemon.settle()
    fields = {line["record"]: line["fields"] for line in daemon.lines() if "record" in line}
    clean = {"nan": 0, "inf": 0, "zeros": 0, "under_fp16": 0, "under_fp8": 0}
    whole = clean | {"min": -6, "max": 17, "mean": 5.5, "l2": math.hypot(*range(-6, 18)), "zeros": 1 / 24}
    assert fields == {
        "x": pytest.approx(whole),
        "bare": pytest.approx(whole),
        "part": clean | {"min": -2, "max": 12, "mean": 5, "l2": math.sqrt(4 + 100 + 144), "zeros": 0.25},
        "bad": clean | {"nan": 1, "inf": 1, "min": 1, "max": 3, "mean": 2, "l2": math.sqrt(10)},
        "none": {"nan": 0, "inf": 0},
        "log": {"a": 0.1, "b": 200},
    }
    assert daemon.lines(level="error")[0]["fields"] == {"group": "watch", "tensor": "bad", "count": 1}


def test_the_header_and_every_macro_compile_under_nvrtc():
    found = [*Path("/usr/local/cuda/lib64").glob("libnvrtc.so"), ctypes.util.find_library("nvrtc")]
    nvrtc = ctypes.CDLL(str(found[0] or pytest.skip("no NVRTC")))
    source = b"""
        #include <gpulog/gpulog.hpp>
        __device__ void helper(float3 v) { GPULOG_STREAM(warn) << "v " << v; }
        extern "C" __global__ void all(gpulog::StepView steps, float x, const char* text) {
          GPULOG_SPAN("all"); GPULOG_WAIT("{x}", x); GPULOG_REGION("r", x);
          steps.record(0, 0, x); helper({x, x, x});
          GPULOG_INFO("{x:.2f} {text}", x, text); GPULOG_PRINTF("%f\\n", x); GPULOG_EVERY_N(debug, 3, "x");
          GPULOG_CHECK(x > 0); GPULOG_CHECK_FINITE(x); GPULOG_ASSERT(x < 9, "{}", x);
          GPULOG_COUNT("n", 1); GPULOG_OBSERVE("x", x);
        }"""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"all.cu", 0, None, None)
    options = [b"-std=c++17", b"-arch=sm_90", f"-I{ROOT}/lib/include".encode()]
    result = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log = ctypes.create_string_buffer(1 << 20)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (result, log.value.decode()) == (0, "")
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetCUBIN(program, cubin)
    assert b"\0gpulog_device_handle\0" in cubin.raw
