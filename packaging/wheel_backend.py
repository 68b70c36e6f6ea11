"""Builds the wheel with CMake alone, so that `pip install` works on a cluster with no package index.

The wheel is the Python package with a relocatable installation inside it. Set GPULOG_BUILD to reuse a build tree.
"""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
VERSION = re.findall(r"project\(libgpulog VERSION (\S+)", (ROOT / "lib/CMakeLists.txt").read_text())[0]
TAG = "py3-none-" + re.sub("[-.]", "_", sysconfig.get_platform())
METADATA = {
    "METADATA": f"Metadata-Version: 2.1\nName: gpulog\nVersion: {VERSION}\n"
    "Summary: Logs and metrics from inside CUDA kernels\nRequires-Python: >=3.9\n",
    "WHEEL": f"Wheel-Version: 1.0\nGenerator: gpulog\nRoot-Is-Purelib: false\nTag: {TAG}\n",
    "entry_points.txt": "[console_scripts]\ngpulog = gpulog._programs:tool\ngpulogd = gpulog._programs:daemon\n",
}


def _install_native(scratch: Path, prefix: Path) -> None:
    build = os.environ.get("GPULOG_BUILD")
    if not build:
        build = str(scratch / "build")
        configure = ["cmake", "-S", str(ROOT), "-B", build, f"-DPython3_EXECUTABLE={sys.executable}"]
        if subprocess.run(configure, check=False).returncode != 0:
            raise SystemExit("gpulog: CMake could not configure the build; scripts/setup installs what it needs")
        subprocess.run(["cmake", "--build", build, "--parallel", str(len(os.sched_getaffinity(0)))], check=True)
    for component in ("main", "bundled", "wheel"):
        subprocess.run(
            ["cmake", "--install", build, "--strip", "--prefix", prefix, "--component", component], check=True
        )
    # A wheel cannot hold links, so the library is kept once, under the name that programs load.
    library = prefix / "lib/libgpulog.so.0"
    library.resolve().replace(library)
    (prefix / "lib/libgpulog.so").unlink()
    for unused in ("lib/cmake", "lib/pkgconfig", "share"):
        shutil.rmtree(prefix / unused)


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    """All that building the wheel reads."""
    stem = f"gpulog-{VERSION}"
    sources = ("CHANGELOG.md", "CMakeLists.txt", "README.md", "pyproject.toml")
    folders = ("config", "daemon", "docs", "lib", "packaging", "scripts", "systemd")
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive:
        for name in (*sources, *folders):
            archive.add(ROOT / name, f"{stem}/{name}", filter=lambda file: None if "__pycache__" in file.name else file)
        text = METADATA["METADATA"].encode()
        info = tarfile.TarInfo(f"{stem}/PKG-INFO")
        info.size = len(text)
        archive.addfile(info, io.BytesIO(text))
    return f"{stem}.tar.gz"


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    name = f"gpulog-{VERSION}-{TAG}.whl"
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(Path(wheel_directory, name), "w", zipfile.ZIP_DEFLATED) as wheel,
    ):
        tree = Path(scratch, "tree")
        shutil.copytree(ROOT / "lib/python/gpulog", tree / "gpulog", ignore=shutil.ignore_patterns("__pycache__"))
        _install_native(Path(scratch), tree / "gpulog/_native")
        info = tree / f"gpulog-{VERSION}.dist-info"
        info.mkdir()
        for file, text in METADATA.items():
            (info / file).write_text(text)
        record = f"{info.name}/RECORD,,\n"
        for path in sorted(path for path in tree.rglob("*") if path.is_file()):
            digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest()).rstrip(b"=").decode()
            record += f"{path.relative_to(tree)},sha256={digest},{path.stat().st_size}\n"
            wheel.write(path, path.relative_to(tree))
        wheel.writestr(f"{info.name}/RECORD", record)
    return name
