"""The process's sessions: one for each GPU that has been used, and a host-only one until then."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NoReturn

from gpulog._arrays import Array
from gpulog._library import SessionOptions, StepLayout, encode, lib

_EXIT_PATIENCE_SECONDS = 10
_exit_now = os._exit


class Session:
    def __init__(self, gpu: int | None, is_provisional: bool) -> None:
        options = SessionOptions(host_only=gpu is None, gpu=0 if gpu is None else gpu + 1)
        self.handle = lib.gpulog_session_open(encode(state.app or _script_name()), options)
        self.gpu = gpu
        self.ring = None
        # By stream: what must stay alive until the work that was queued there has finished.
        self.in_flight: dict[int, list[Any]] = {}
        self.lasting_streams: set[int] = set()  # Any other may have been destroyed, and must not be asked about.
        if state.level is not None:
            lib.gpulog_session_set_level(self.handle, state.level)
        if is_provisional:  # It closes once no thread uses it. At exit the library closes it, and knows the status.
            weakref.finalize(self, lib.gpulog_session_close, self.handle).atexit = False
            return
        for pause in list(state.pauses):
            pause.cover(self)
        if state.steps:
            self._open_ring()

    def _open_ring(self) -> None:
        layout = StepLayout(slots=16384, records_per_step=1, first_step=state.steps + 1)
        self.ring = lib.gpulog_step_ring_open(self.handle, None, 0, layout)

    def tick(self, stream: int) -> None:
        if self.ring is None:
            self._open_ring()
        lib.gpulog_step_ring_tick(self.ring, stream)

    def end_steps(self) -> None:
        ring, self.ring = self.ring, None
        lib.gpulog_step_ring_close(ring)

    def current_stream(self) -> int:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if self.gpu is None:
            return 0
        stream = torch._C._cuda_getCurrentRawStream(self.gpu) if torch and torch.cuda.is_initialized() else 0
        if stream:
            self.lasting_streams.add(stream)  # PyTorch never destroys one.
        return int(stream or (cupy.cuda.get_current_stream(self.gpu).ptr if cupy else 0))

    def keep_alive(self, stream: int, owners: list[Any]) -> None:
        """For libraries that would reuse an array's memory without regard to `stream`. Call before the launch."""
        if lib.gpulog_stream_is_idle(self.handle, stream):
            self.in_flight.pop(stream, None)
        self.in_flight.setdefault(stream, []).extend(owners)

    def await_streams(self) -> None:
        """A script's last records are usually still queued when it ends, so they get a while to be written."""
        deadline = time.monotonic() + _EXIT_PATIENCE_SECONDS
        lib.gpulog_await_last_work(self.handle, _EXIT_PATIENCE_SECONDS * 10**9)
        for stream in list(self.lasting_streams):  # A driver before CUDA 12.5 answers for the default stream alone.
            while not lib.gpulog_stream_is_idle(self.handle, stream) and time.monotonic() < deadline:
                time.sleep(0.001)


class _State:
    def __init__(self) -> None:
        self.app = ""
        self.level: int | None = None
        self.steps = 0
        self.may_use_gpu = True
        self.step_listeners: list[Callable[[int], None]] = []  # Each is told of a step just before it begins.
        self.provisional_environment: dict[str, str] = {}
        self.start_afresh()

    def start_afresh(self) -> None:
        self.lock = threading.Lock()
        self.sessions: dict[int | None, Session] = {}
        self.latest: Session | None = None
        self.provisional: Session | None = None  # What `init` opened before there was a GPU, until it is used.
        self.pauses: list[Pause] = []


state = _State()


class Timer:
    def __init__(self, name: str, stream: int | None) -> None:
        self._name, self._stream = encode(name), stream
        self._running: list[int | None] = []

    def __enter__(self) -> None:
        session = current_session()
        stream = session.current_stream() if self._stream is None else self._stream
        self._running.append(lib.gpulog_timer_start(self._name, stream))

    def __exit__(self, *exception: object) -> None:
        lib.gpulog_timer_stop(self._running.pop())


class Pause:
    """It takes no lock, because a signal handler that saves a checkpoint may enter it at any point."""

    def __init__(self) -> None:
        self._covered: list[Session] | None = None

    def __del__(self) -> None:
        if self._covered is None:
            warnings.warn("gpulog.pause() does nothing outside a `with` statement", RuntimeWarning, stacklevel=2)

    def cover(self, session: Session) -> None:
        if self._covered is not None:
            lib.gpulog_session_set_paused(session.handle, 1)
            self._covered.append(session)

    def __enter__(self) -> None:
        self._covered = []
        state.pauses.append(self)
        for session in list(state.sessions.values()):
            self.cover(session)

    def __exit__(self, *exception: object) -> None:
        if self in state.pauses:  # In a forked child it is not.
            state.pauses.remove(self)
            for session in self._covered or ():
                lib.gpulog_session_set_paused(session.handle, 0)


def _script_name() -> str:
    script = Path(sys.argv[0] if sys.argv else "")
    name = script.parent.name if script.stem == "__main__" else script.stem
    return name if name and not name.startswith("-") else "python"


def all_sessions() -> list[Session]:
    return [*state.sessions.values(), *filter(None, [state.provisional])]


def _close_all(status: int) -> None:
    """For a process that does not leave by exit(), where the library would close its sessions and learn its status."""
    for session in all_sessions():
        session.await_streams()
    lib.gpulog_close_all(status)


def _at_exit() -> None:
    if not hasattr(sys, "ps1") and isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _close_all(128 + signal.SIGINT)  # Python is about to raise that signal again.
    for session in all_sessions():
        if session.gpu is not None:
            session.await_streams()
            lib.gpulog_session_flush(session.handle)  # In case the interpreter crashes on its way out.


def _exit_worker(status: int) -> NoReturn:
    try:
        _close_all(status)
    finally:
        _exit_now(status)


def _after_fork() -> None:
    state.may_use_gpu = state.may_use_gpu and lib.gpulog_current_gpu() < 0 and set(state.sessions) <= {None}
    state.steps = 0
    state.start_afresh()


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)


def _open(gpu: int | None, is_provisional: bool = False) -> Session:
    if "multiprocessing" in sys.modules and (parent := sys.modules["multiprocessing"].parent_process()):
        lib.gpulog_expect_dismissal(parent.pid)
        os._exit = _exit_worker  # Forked workers leave by it, and nothing else learns their status.
    return Session(gpu, is_provisional)


def open_first() -> None:
    """Without a GPU in use it is host-only, and gives way to the GPU's unless Python has logged to it by then."""
    if "multiprocessing" in sys.modules and hasattr(sys.modules["multiprocessing"].current_process(), "_inheriting"):
        return  # A new worker is importing the script, and knows neither its parent nor its rank yet.
    if state.may_use_gpu and lib.gpulog_current_gpu() >= 0:
        current_session()
    else:
        state.provisional_environment = dict(os.environ)
        state.provisional = _open(None, is_provisional=True)


def session_of(gpu: int | None) -> Session:
    session = state.sessions.get(gpu)
    if session is None:
        with state.lock:
            if gpu not in state.sessions:
                if state.provisional_environment != dict(os.environ):
                    state.provisional = None  # The labels may have changed.
                state.sessions[gpu] = _open(gpu)  # A host-only one joins the provisional one.
                state.provisional = None
            session = state.sessions[gpu]
    if gpu is not None or state.latest is None:
        state.latest = session
    return session


def step(stream: int | None) -> None:
    """Ticks every session, since a model may lie on several GPUs. `stream` is for the one in use."""
    current = current_session()
    for listener in list(state.step_listeners):
        listener(state.steps + 1)
    for session in list(state.sessions.values()):
        if session is current or session.gpu is not None or session.ring is not None:
            session.tick(stream if stream is not None and session is current else session.current_stream())
    state.steps += 1


def continue_from(steps_done: int) -> None:
    """Numbers the next step as a resumed job does."""
    if steps_done != state.steps:
        state.steps = steps_done
        for session in list(state.sessions.values()):
            session.end_steps()


def current_session() -> Session:
    """That of the GPU in use. It never starts CUDA, so a rank that has not chosen its GPU yet touches none."""
    gpu = lib.gpulog_current_gpu() if state.may_use_gpu else -1
    return session_of(gpu) if gpu >= 0 else state.latest or session_of(None)


def host_session() -> Session:
    """For what the calling thread writes itself."""
    return state.latest or current_session()


def place_of(arrays: Collection[Array]) -> tuple[Session, int]:
    """The session and the stream that can read these GPU arrays, which stay alive for as long as that takes."""
    session, stream, foreign = None, 0, []
    for array in arrays:
        its_session = session_of(max(lib.gpulog_current_gpu(), 0) if array.gpu == -1 else array.gpu)
        its_stream = its_session.current_stream() if array.stream is None else array.stream
        if session is not None and its_session is not session:
            raise ValueError(f"gpulog: one record cannot take values from GPUs {session.gpu} and {its_session.gpu}")
        if session is not None and (its_stream or 1) != (stream or 1):  # Both 0 and 1 name the default stream.
            raise ValueError("gpulog: the arrays are on different streams; pass stream= to choose one")
        session, stream = its_session, its_stream
        if array.producer is not None and (array.producer or 1) != (stream or 1):
            lib.gpulog_stream_await(session.handle, stream, array.producer)
        if not array.is_stream_ordered:
            foreign.append(array.owner)
    assert session is not None
    if foreign:
        session.keep_alive(stream, foreign)
    return session, stream
