"""The socket protocol, spoken by hand."""

import socket
import struct

HELLO, OFFER, GRANT, WELCOME, MAPPED, REFUSED = 1, 2, 3, 7, 8, 9


class FakeProducer:
    def __init__(self, path, hello=True, token=1):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(20)
        self.socket.connect(str(path))
        if hello:
            self.send(HELLO, number=token)
            assert self.receive()[0] == WELCOME

    def send(self, kind, value=0, transport=0, fds=(), version=1, number=1):
        socket.send_fds(
            self.socket, [struct.pack("<IHHQQQ480x", 0x676C7067, version, kind, number, value, transport)], fds
        )

    def receive(self):
        message = self.socket.recv(512)
        return struct.unpack_from("<H", message, 6)[0], message[32:].rstrip(b"\0").decode()
