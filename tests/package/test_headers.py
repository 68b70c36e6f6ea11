"""What compilers make of the public headers, and of the manual's examples."""

import re

import pytest

from support.commands import nvcc, run
from support.processes import BUILD, ROOT

INCLUDE = ROOT / "lib/include"
CONSUMER = ROOT / "tests/package/consumer"
LINK = [f"-L{BUILD}/lib", "-lgpulog"]
HEADERS = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.h*"))
STRICT = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]


def source(path, body, name="t.cu"):
    (path / name).write_text("#include <gpulog/gpulog.hpp>\n" + body)
    return path / name


@pytest.mark.parametrize("standard", [17, 20])
def test_each_header_compiles_alone(tmp_path, standard):
    for i, header in enumerate(header for header in HEADERS if not re.search("parallel_for|cute", header)):
        (tmp_path / f"{i}.cpp").write_text(f"#include <{header}>\n")
    run("g++", f"-std=c++{standard}", *STRICT, "-Wpedantic", "-fsyntax-only", f"-I{INCLUDE}", *tmp_path.iterdir())


@pytest.mark.parametrize("standard", [17, 20])
def test_the_headers_compile_under_nvcc_without_a_warning(tmp_path, standard):
    options = [
        f"-std=c++{standard}",
        "-arch=sm_80",
        "-Werror",
        "all-warnings",
        "-Xcompiler",
        ",".join(STRICT),
        f"-I{INCLUDE}",
        "-c",
    ]
    (tmp_path / "alone.cu").write_text("#include <gpulog/host/parallel_for.hpp>\n")
    run(
        nvcc(),
        *options,
        "alone.cu",
        ROOT / "tests/producer/timing.cu",
        ROOT / "tests/producer/messages.cu",
        cwd=tmp_path,
    )


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ('GPULOG_INFO("{} {}", 1)', "more placeholders than arguments"),
        ('GPULOG_INFO("{}", 1, 2)', "fewer placeholders than arguments"),
        ('GPULOG_INFO("{x", 1)', "unmatched brace"),
        ('GPULOG_INFO("{x:.2f}", 1)', "does not suit the type"),
        ('GPULOG_INFO("{x} {x}", 1, 2)', "the same name"),
        ('GPULOG_INFO("{:5000}", 1)', "at most 1024"),
        ('GPULOG_PRINTF("%s", 1.5)', "does not suit the type"),
        ('GPULOG_PRINTF("%n", &view)', "malformed placeholder"),
        ('struct S { int a; }; GPULOG_INFO("{}", S{})', "specialise gpulog::Loggable"),
        ('struct S { float x, y; }; GPULOG_INFO("{}", S{})', "specialise gpulog::Loggable"),
        ('const char* names[2] = {}; GPULOG_INFO("{}", gpulog::array(names))', "must be numbers"),
        ('double x[128] = {}; GPULOG_INFO("{} {}", 1, gpulog::array(x))', "at most 1 KiB"),
        ('GPULOG_CHECK_FINITE(1.0, "{value}", 2)', "the same name"),
        ("GPULOG_CHECK(std::is_same_v<int, int>)", "put a condition that has a comma in parentheses"),
        ('GPULOG_GRID(loud, "x")', "the level must be"),
        ("view.record(0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13)", "at most 12 values"),
        ("float v[13] = {}; view.record(0, 0, v)", "at most 12 values"),
    ],
)
def test_a_mistake_is_a_compile_error_that_names_it(tmp_path, statement, message):
    file = source(tmp_path, f"void f(gpulog::StepView view) {{ {statement}; }}", "t.cpp")
    assert message in run("g++", "-std=c++17", "-fsyntax-only", f"-I{INCLUDE}", file, status=1)


def test_a_site_below_the_compile_time_level_leaves_no_instructions(tmp_path):
    def instructions(body):
        file = source(tmp_path, f'extern "C" __global__ void k(int* x) {{ {body} *x += 1; }}')
        run(
            nvcc(),
            "-std=c++17",
            "-arch=sm_90",
            "-DGPULOG_MIN_LEVEL=GPULOG_LEVEL_WARN",
            f"-I{INCLUDE}",
            "-ptx",
            file,
            cwd=tmp_path,
        )
        return re.findall(r"^\t[a-z].*", (tmp_path / "t.ptx").read_text(), re.MULTILINE)

    assert instructions(
        'GPULOG_INFO("{}", ++*x); GPULOG_STREAM(debug) << ++*x; GPULOG_EVERY_N(info, 2, "x");'
    ) == instructions("")


def test_an_nvcc_file_and_a_gcc_file_link_in_either_order(either):
    run(nvcc(), "-std=c++17", f"-I{INCLUDE}", "-x", "cu", "-c", CONSUMER / "main.cpp", cwd=either.path)
    run("g++", "-std=c++17", f"-I{INCLUDE}", "-c", CONSUMER / "host_part.cpp", cwd=either.path)
    for objects in (["main.o", "host_part.o"], ["host_part.o", "main.o"]):
        run(nvcc(), *objects, *LINK, "-Xlinker", f"-rpath,{BUILD}/lib", cwd=either.path)
        printed = either.tool("run", "./a.out").wait().err
        assert all(part in printed for part in ("main/result loss=0.25", "from the main part", "from the host part"))
        assert "(b0 t0)" in printed or not either.gpu


def test_the_library_exports_only_its_c_interface():
    exported = set(re.findall(r" [A-Za-z] (\S+)", run("nm", "-D", "--defined-only", BUILD / "lib/libgpulog.so")))
    headers = (INCLUDE / "gpulog/gpulog.h", INCLUDE.parent / "src/producer/watch/tripwire_api.hpp")
    assert exported == set(
        re.findall(r"GPULOG_API [^(;]*?(gpulog_\w+)\(", "".join(each.read_text() for each in headers))
    )


@pytest.mark.parametrize(
    ("folder", "allowed"),
    {
        "lib/include/gpulog/abi": "gpulog/abi/",
        "lib/include/gpulog/device": "gpulog/(abi/|device/|gpulog.h$)",
        "lib/src/os": "os/",
        "lib/src/transport": "gpulog/abi/|os/|transport/",
        "lib/src/reader": "gpulog/abi/|os/|reader/",
        "lib/src/sinks": "gpulog/(abi/|gpulog.h$)|os/|reader/|sinks/",
        "lib/src/inject": "gpulog/gpulog.h$|inject/",
        "daemon": "(?!producer/|gpulog/(device|host)/)",
    }.items(),
)
def test_includes_point_one_way(folder, allowed):
    included = {
        name for file in (ROOT / folder).rglob("*.?pp") for name in re.findall(r'#include "(.*)"', file.read_text())
    }
    assert [name for name in included if not re.match(allowed, name)] == []


def test_the_manuals_examples_compile_and_its_links_lead_somewhere(tmp_path):
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    examples = [code for page in pages for code in re.findall(r"```cpp\n(.*?)```", page.read_text(), re.DOTALL)]
    files = [source(tmp_path, code, f"example{i}.cu") for i, code in enumerate(examples)]
    assert len(files) > 3
    run(nvcc(), "-std=c++17", "--extended-lambda", f"-I{INCLUDE}", "-c", *files, cwd=tmp_path)
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert [link for link in links if not link.exists()] == []
