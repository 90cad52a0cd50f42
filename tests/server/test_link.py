import socket
from contextlib import closing
from types import SimpleNamespace

from mhs.config import Config
from mhs.net.loop import Loop
from mhs.server.control import ControlSocket
from mhs.server.messages import Failed, OwnPorts, Pong, Usage
from mhs.server.supervisor.child import Child
from mhs.server.supervisor.pool import Pool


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


def test_the_answer_to_a_heartbeat_is_not_taken_for_a_fresh_report():
    generation = SimpleNamespace(config=Config(), ports=SimpleNamespace(numbers={}))
    child = Child(0, ("127.0.0.1", 0), None, generation, 0, ready=True)
    child.link, answers = SimpleNamespace(send=lambda ping: None), []
    with closing(Loop()) as loop:
        pool = Pool(loop, lambda: generation, lambda: None, None)
        pool.children.append(child)
        for _ in range(2):
            pool.beat()
            pool.census.ask(answers.append)
            for message in Pong({"running": 1}), Usage([], []), Pong({"running": 2}):
                pool._hear(child, message)
    assert [status["instances"][0]["running"] for status in answers] == [2, 2]
