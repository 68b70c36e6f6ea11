"""gpulog export, and gpulog.read."""

import csv
import gzip
import io
import json

from support.lines import line_at, step_line, write_lines
from support.processes import ROOT
from support.python import needs, run_python

FIGURES = {"nan": 0, "inf": 0, "min": 0.5, "max": 2.0, "mean": 1.0, "l2": 2.5}


def export(host, lines, *arguments):
    return host.tool("export", *arguments, write_lines(host.path / "log.jsonl", lines)).wait()


def test_a_row_for_each_step_and_whole_floats_keep_their_point(host):
    host.tool("run", "--log-file", "log.jsonl", "--", *host.producer_command("steps", n=3, nan_at=2)).wait()
    assert '"fields":{"low":1.0,"half":0.5}' in (host.path / "log.jsonl").read_text()
    assert host.tool("export", "log.jsonl").wait().out == "step,low,half\n1,1.0,0.5\n2,2.0,NaN\n3,3.0,1.5\n"
    chosen = host.tool("export", "--field", "half", "--field", "solve/norm/l*", "--step", "3", "log.jsonl").wait()
    assert chosen.out == "step,half,low\n3,1.5,3.0\n"
    assert (
        'no line has the field "lwo"; there are norm/low, norm/half'
        in host.tool("export", "--field", "lwo", "log.jsonl").wait(1).err
    )


def test_the_first_releases_lines_give_floats_too(host):
    table = host.tool("export", "--app", "steps", "--run", 42, ROOT / "tests/formats/lines-1.jsonl").wait().out
    assert table == "step,low,half\n1,1,0.5\n2,2,NaN\n3,3,1.5\n"
    assert export(host, [step_line(1, {"x": 1}), step_line(2, {"x": 0.25})]).out == "step,x\n1,1.0\n2,0.25\n"


def test_records_join_by_step_and_no_value_is_lost_or_repeated(host):
    lines = [
        step_line(2, {"loss": 0.5}, record="train", seq=3),
        step_line(1, {"loss": 0.75}, record="train", seq=0),
        step_line(1, {"loss": 0.25, "step": 9}, record="eval", seq=1),
        step_line(2, {"loss": 0.375}, record="train", seq=4),
        step_line(2, {"loss": 0.375}, record="train", seq=4),
        step_line(None, {"size": 2**64 - 1}, seq=-1),
    ]
    assert export(host, lines).out.splitlines() == [
        "step,train/loss,eval/loss,eval/step,size",
        ",,,,18446744073709551615",
        "1,0.75,0.25,9,",
        "2,0.5,,,",
        "2,0.375,,,",
    ]


def test_sessions_get_the_columns_that_tell_them_apart(host):
    lines = [step_line(1, {"x": rank}, rank=rank, session=str(rank)) for rank in (10, 2)]
    assert export(host, lines, "--time").out.splitlines() == [
        "step,time,rank,x",
        "1,2027-01-02T05:00:01.000000000Z,2,2",
        "1,2027-01-02T05:00:01.000000000Z,10,10",
    ]
    for name in "ab":
        write_lines(host.path / name, [step_line(1, {"x": 1}, session=name)])
    assert host.tool("export", "a", "b").wait().out == "step,file,x\n1,a,1\n1,b,1\n"


def test_names_and_strings_stay_text_in_a_spreadsheet(host):
    fields = {"=1+1": -1.5, 'a,"b"\n': "@SUM(A1)", "-x": [1, {"é": "\x01"}], " +y": "-Infinity"}
    lines = [line_at(1, at="a.cu:1", function="f", message="m", fields=fields)]
    assert list(csv.reader(io.StringIO(export(host, lines).out))) == [
        ["step", "'=1+1", 'a,"b"\n', "'-x", "' +y"],
        ["1", "-1.5", "'@SUM(A1)", '[1,{"é":"\\u0001"}]', "-Infinity"],
    ]
    assert export(host, lines, "--raw", "--field", "=*").out == "step,=1+1\n1,-1.5\n"


def test_messages_and_a_models_figures_are_there_when_they_are_named(host):
    figures = FIGURES
    lines = [
        line_at(1, at="a.py:1", function="f", message="m", fields={"epoch": 1}, seq=0),
        step_line(1, {"loss": 0.5}, seq=1),
        step_line(1, figures, kernel="gradient", record="layer.0", seq=2),
    ]
    plain = export(host, lines)
    assert plain.out == "step,loss\n1,0.5\n" and "6 figures are left out" in plain.err
    assert export(host, lines, "--field", "epoch", "--field", "gradient/*/l2").out == "step,epoch,l2\n1,1,2.5\n"


def test_pandas_gets_numbers(host):
    needs("pandas")
    values = [0.1 + 0.2, "NaN", "-Infinity", 1.0]
    write_lines(host.path / "log.jsonl", [step_line(i, {"=x": x, "n": i}) for i, x in enumerate(values, 1)])
    (host.path / "spoilt").write_text("oops\n" + (host.path / "log.jsonl").read_text())
    script = """
        import pathlib, pytest
        table = gpulog.read("log.jsonl")
        print(dict(table.dtypes.astype(str)), table["=x"].tolist())
        print(gpulog.read([pathlib.Path("log.jsonl")], fields="n", time=True).time[0])
        with pytest.raises(ValueError, match='cannot open "none"'):
            gpulog.read("none")
        with pytest.warns(UserWarning, match="spoilt:1: skipping"):
            assert len(gpulog.read("spoilt")) == 4
    """
    assert run_python(host, script).out.splitlines() == [
        "{'step': 'int64', '=x': 'float64', 'n': 'int64'} [0.30000000000000004, nan, -inf, 1.0]",
        "2027-01-02 05:00:01+00:00",
    ]


def test_what_comes_before_damage_and_the_other_files_are_kept(host):
    whole = write_lines(host.path / "whole", [step_line(step, {"x": step}) for step in range(1, 2001)])
    (host.path / "cut.gz").write_bytes(gzip.compress(whole.read_bytes())[:-500])
    write_lines(host.path / "other", [step_line(1, {"x": -1}, session="b")])
    result = host.tool("export", "cut.gz", "other").wait(1)
    assert "cut.gz: the compressed data is cut short" in result.err
    assert "\n1000,cut.gz,1000\n" in result.out and result.out.endswith("\n1,other,-1\n")


def test_a_shipper_may_sort_keys_and_hold_numbers_as_doubles(host):
    figures = step_line(1, FIGURES, kernel="gradient", seq=2)
    lines = [step_line(1, {"loss": 0.5}) | {"step": 1.0, "seq": 1.0}, figures]
    assert export(host, json.loads(json.dumps(lines, sort_keys=True))).out == "step,loss\n1,0.5\n"
