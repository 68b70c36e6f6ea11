"""Programs on a terminal."""

import fcntl
import os
import pty


def on_terminal(host, *command):
    master, slave = pty.openpty()
    host.start(*command, stdout=slave, stderr=slave, env={"TERM": "xterm"}).wait()
    fcntl.fcntl(master, fcntl.F_SETFL, os.O_NONBLOCK)
    text = os.read(master, 1 << 16).decode()
    os.close(master)
    os.close(slave)
    return text
