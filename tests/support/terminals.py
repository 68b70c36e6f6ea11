"""Programs on a terminal."""

import fcntl
import os
import pty
import struct
import termios


def on_terminal(host, *command, columns=0):
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    host.start(*command, stdout=slave, stderr=slave, env={"TERM": "xterm"}).wait()
    fcntl.fcntl(master, fcntl.F_SETFL, os.O_NONBLOCK)
    text = os.read(master, 1 << 16).decode()
    os.close(master)
    os.close(slave)
    return text
