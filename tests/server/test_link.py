import socket
from contextlib import closing

from mhs.net.loop import Loop
from mhs.server.control import ControlSocket
from mhs.server.messages import Failed, OwnPorts


def test_last_words_are_heard_although_a_write_fails_first():
    ours, theirs = socket.socketpair()
    heard = []
    with closing(Loop()) as loop:
        link = ControlSocket(loop, ours, heard.append, lambda: heard.append("gone"))
        with theirs:
            theirs.sendall(b'["Failed", "the cause"]\n["cut o')
        link.send(OwnPorts([]))
        loop.settle()
    assert heard == [Failed("the cause"), "gone"]
