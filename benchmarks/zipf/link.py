"""A link with a round trip, for kernels that have no netem: a TUN device that acts as a mirror.

Each packet comes back after half a round trip, with its two addresses swapped, which leaves its
checksums right. So a connection to any address beyond the link reaches this machine's own server,
whose answers take the same way back. The kernel's TCP runs at both ends, slow start included.
"""

import fcntl
import io
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque

from benchmarks import tools
from benchmarks.zipf.model import ROUND_TRIP

TICK = 0.001  # it sleeps this long between batches, which is cheaper than waking for each packet
_DEVICE, _OWN_ADDRESS = "mirror", "10.0.0.1/8"

# From linux/if_tun.h. With offloading, a burst of segments crosses as one packet, behind a header.
_TUNSETIFF, _TUNSETOFFLOAD = 0x400454CA, 0x400454D0
_IFF_TUN, _IFF_NO_PI, _IFF_VNET_HDR = 0x0001, 0x1000, 0x4000
_TUN_F_CSUM, _TUN_F_TSO4 = 0x01, 0x02
_IP = 10  # where the IP header begins
_SOURCE, _DESTINATION = slice(_IP + 12, _IP + 16), slice(_IP + 16, _IP + 20)
_ADDRESSES = slice(_SOURCE.start, _DESTINATION.stop)
_TCP_FLAGS, _SYN_AND_ACK, _SYN = _IP + 33, 0x12, 0x02


def _open_device():
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    flags = _IFF_TUN | _IFF_NO_PI | _IFF_VNET_HDR
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", _DEVICE.encode(), flags))
    fcntl.ioctl(device, _TUNSETOFFLOAD, _TUN_F_CSUM | _TUN_F_TSO4)
    for command in (
        f"address add {_OWN_ADDRESS} dev {_DEVICE}",
        f"link set dev {_DEVICE} mtu 1500 txqueuelen 10000 up",
    ):
        subprocess.run([tools.find("ip"), *command.split()], check=True)
    return device


def serve():
    """Serves until the next line on stdin, and then yields its counts."""
    device = _open_device()
    read_into, buffer = io.FileIO(device).readinto, bytearray(1 << 17)
    delayed = deque()  # (when they are due, packets)
    connections = size = 0
    yield
    while not select.select([sys.stdin], [], [], TICK)[0]:
        due = time.monotonic() + ROUND_TRIP / 2 - TICK  # a packet waits for a tick at both ends
        packets = []
        while length := read_into(buffer):  # None once no packet waits
            if buffer[_IP] >> 4 == 4:  # not IPv6's search for a router
                packet = buffer[:length]
                packet[_ADDRESSES] = buffer[_DESTINATION] + buffer[_SOURCE]
                connections += packet[_TCP_FLAGS] & _SYN_AND_ACK == _SYN
                size += length - _IP
                packets.append(packet)
        if packets:
            delayed.append((due, packets))
        while delayed and delayed[0][0] <= time.monotonic():
            for packet in delayed.popleft()[1]:
                os.write(device, packet)
    yield {"handshakes": connections, "bytes": size}
