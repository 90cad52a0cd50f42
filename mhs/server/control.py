"""The socketpair between the scheduler and an instance. It carries what messages.py declares."""

from mhs.limits.link import MessageSocket, kinds_by_name
from mhs.server.messages import ToInstance, ToScheduler


class ControlSocket(MessageSocket):
    kinds = kinds_by_name(ToInstance | ToScheduler)
