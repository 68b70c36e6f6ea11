"""Each way of installing gpulog, used from outside the checkout."""

import os
import re
import shutil
import sys

import pytest

from support.commands import run
from support.processes import BUILD, ROOT

CONSUMER = ROOT / "tests/package/consumer"


def pack(generator, folder):
    run("cpack", "-G", generator, "-B", folder, cwd=BUILD)
    (package,) = folder.glob("gpulog*")
    return package


def assert_main_job_runs(rig, folder):
    daemon = rig.start(folder / "gpulogd", "--socket", rig.socket, "--listen", "none")
    rig.start(
        folder / "gpulog", "run", "--log-file", "job.jsonl", "--", folder / "gpulog", "demo", "--steps", 20
    ).wait()
    assert (rig.path / "job.jsonl").read_text().count('"residual"') == 20
    assert "a record from" in rig.start(folder / "gpulog", "doctor").wait().out
    daemon.kill()


def assert_consumer_runs(rig, program):
    assert "main/result loss=0.25" in rig.tool("run", program).wait().err


def test_the_tarball_runs_wherever_it_is_unpacked(host):
    run("tar", "xf", pack("TGZ", host.path / "packed"), "--one-top-level=moved", "--strip-components=1", cwd=host.path)
    assert_main_job_runs(host, host.path / "moved/bin")
    for program in ("gpulogd", "gpulog-demo"):
        libraries = re.findall(r"lib(?:gpulog|prometheus)\S* => (\S+)", run("ldd", host.path / "moved/bin" / program))
        assert [path.startswith(str(host.path)) for path in libraries] == [True]


def test_find_package_and_pkg_config_after_cmake_install(host):
    prefix = host.path / "prefix"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    run("cmake", "-S", CONSUMER, "-B", "consumer", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=host.path)
    run("cmake", "--build", "consumer", cwd=host.path)
    assert_consumer_runs(host, "consumer/consumer")
    flags = run("pkg-config", "--cflags", "--libs", "gpulog", PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()
    run(
        "gcc",
        "-std=c99",
        "-Wall",
        "-Wpedantic",
        "-Werror",
        CONSUMER / "plain.c",
        *flags,
        f"-Wl,-rpath,{prefix}/lib",
        cwd=host.path,
    )
    assert_consumer_runs(host, "./a.out")


def test_fetch_content_builds_the_library_alone(host):
    origin = host.path / "origin"
    shutil.copytree(ROOT / "lib", origin / "lib")
    shutil.copy(ROOT / "CMakeLists.txt", origin)  # With no daemon/ to find.
    for command in (
        ["init", "-b", "main"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@t", "commit", "-m", "."],
    ):
        run("git", *command, cwd=origin)
    run("cmake", "-S", CONSUMER, "-B", "consumer", f"-DGPULOG_GIT=file://{origin}", cwd=host.path)
    run("cmake", "--build", "consumer", "--parallel", os.cpu_count(), cwd=host.path)
    assert_consumer_runs(host, "consumer/consumer")
    assert not re.search("Boost|OpenSSL|spdlog|systemd", (host.path / "consumer/CMakeCache.txt").read_text())
    run("cmake", "-S", origin / "lib", "-B", "alone", cwd=host.path)


def test_the_deb_is_clean_and_an_upgrade_keeps_the_configuration_and_the_logs(host):
    if os.geteuid() != 0 or not shutil.which("lintian"):
        pytest.skip("needs root and lintian")
    package = pack("DEB", host.path / "packed")
    assert not re.findall(
        r"^[EW]: .*", run("lintian", "--allow-root", "--fail-on", "error,warning", package), re.MULTILINE
    )

    root = host.path / "root"
    for folder in ("etc", "var/lib/dpkg", "var/log/gpulog"):
        (root / folder).mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root}", f"--log={host.path}/dpkg.log", "--force-depends", "--force-script-chrootless"]
    run(*dpkg, "-i", package)
    assert (root / "etc/passwd").read_text().startswith("gpulog:")
    assert (root / "etc/systemd/system/sockets.target.wants/gpulogd.socket").is_symlink()
    assert (root / "usr/share/man/man8/gpulogd.8.gz").exists()
    assert_main_job_runs(host, root / "usr/bin")

    kept = {root / "etc/gpulog/gpulogd.toml": "threads = 3\n", root / "var/log/gpulog/ml.jsonl": "{}\n"}
    for file, text in kept.items():
        file.write_text(text)
    run("dpkg-deb", "-R", package, "next", cwd=host.path)
    control = host.path / "next/DEBIAN/control"
    control.write_text(re.sub(r"Version: .*", "Version: 99", control.read_text()))
    run("dpkg-deb", "-Znone", "-b", "next", "next.deb", cwd=host.path)
    run(*dpkg, "-i", host.path / "next.deb")
    assert {file: file.read_text() for file in kept} == kept
    run(*dpkg, "--purge", "gpulog")
    assert [file.exists() for file in kept] == [False, True]


@pytest.mark.parametrize("origin", ["checkout", "git", "wheel", "sdist"])
def test_pip_installs_the_package_and_the_programs(host, origin):
    if origin == "git" and not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    run(sys.executable, "-m", "venv", "venv", cwd=host.path)
    folder = host.path / "venv/bin"
    what = f"git+file://{ROOT}" if origin == "git" else ROOT
    if origin == "wheel":
        run(folder / "pip", "wheel", "--no-index", ROOT, cwd=host.path, GPULOG_BUILD=BUILD)
        (what,) = host.path.glob("*.whl")
    if origin == "sdist":
        backend = f"import wheel_backend; print(wheel_backend.build_sdist({str(host.path)!r}))"
        what = host.path / run(sys.executable, "-Bc", backend, cwd=ROOT / "packaging").strip()
        run("tar", "xf", what, cwd=host.path)
        run(
            "cmake",
            "-S",
            str(what).removesuffix(".tar.gz"),
            "-B",
            "configured",
            "-DGPULOG_WITH_CUDA=OFF",
            cwd=host.path,
        )
    run(folder / "pip", "install", "--no-index", what, GPULOG_BUILD=BUILD)
    (watcher,) = host.path.glob("venv/lib/*/site-packages/gpulog/_native/lib/gpulog/_watcher.abi3.so")
    run(folder / "python", "-c", "import _watcher; _watcher.Watch", cwd=watcher.parent)
    script = (
        "import gpulog, os; gpulog.log(loss=0.25); assert os.path.exists(gpulog.include_dir() + '/gpulog/gpulog.hpp')"
    )
    assert (
        "python/log loss=0.25" in host.start(folder / "gpulog", "run", "--", folder / "python", "-c", script).wait().err
    )
    assert_main_job_runs(host, folder)
