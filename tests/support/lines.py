"""Hand-made logs."""

import datetime
import json

START = datetime.datetime(2027, 1, 2, 5, 0, 0)


def line_at(step, level="info", app="job", rank=None, session="a", seq=None, **rest):
    """With its keys in gpulog's order, and one second for each step."""
    time = (START + datetime.timedelta(seconds=step or 0)).isoformat() + ".000000000Z"
    who = {"host": "node", "user": "alice", "app": app, "pid": 7} | ({} if rank is None else {"rank": rank})
    place = {"session": session, "ring": 2, "seq": step if seq is None else seq} | ({"step": step} if step else {})
    return {"time": time, "level": level} | who | place | rest


def step_line(step, fields, kernel="python", record="log", **others):
    return line_at(step, **others) | {"kernel": kernel, "record": record, "fields": fields}


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    return path
