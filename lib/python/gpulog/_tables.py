"""Saved lines as a table."""

from __future__ import annotations

import io
import os
import subprocess
import warnings
from collections.abc import Iterable
from typing import Any, Union

from gpulog._library import PREFIX

_Path = Union[str, "os.PathLike[str]"]
_NAMES = ("app", "run", "file", "host", "session")  # Text, even where it is all digits.


def read(path: _Path | Iterable[_Path], *, fields: str | Iterable[str] = (), time: bool = False) -> Any:
    """Gives pandas the table of `gpulog export`, of one log or several: `step`, and a column for each field."""
    import pandas

    paths = [path] if isinstance(path, (str, os.PathLike)) else path
    options = [f"--field={name}" for name in ([fields] if isinstance(fields, str) else fields)]
    command = [str(PREFIX / "bin/gpulog"), "export", "--raw", *options, *(["--time"] if time else []), "--"]
    result = subprocess.run([*command, *paths], capture_output=True, check=False)
    complaint = result.stderr.decode(errors="replace").strip()
    # With lines that it has skipped, it fails and still gives the table of the others.
    if result.returncode != 0 and (result.stdout.count(b"\n") < 2 or result.returncode != 1):
        raise ValueError(complaint or f"gpulog: export ended with status {result.returncode}")
    if complaint:
        warnings.warn(complaint, stacklevel=2)
    return pandas.read_csv(
        io.BytesIO(result.stdout),
        dtype=dict.fromkeys(_NAMES, str),
        keep_default_na=False,
        na_values=["", "NaN"],
        float_precision="round_trip",
        low_memory=False,
        parse_dates=["time"] if time else False,
    )
