"""A network namespace with nothing but loopback. Some peers call out even when told not to."""

import fcntl
import os
import socket
import struct

GET_FLAGS, SET_FLAGS, UP = 0x8913, 0x8914, 1  # From linux/sockios.h and linux/if.h.
REQUEST = struct.Struct("16sH22x")


def unshare() -> list[str]:
    """What to put before a command to run it in a new namespace."""
    return ["unshare", "-n" if os.geteuid() == 0 else "-rn"]


def require_loopback_only() -> None:
    live = [name for _, name in socket.if_nameindex() if name != "lo" and _flags(name) & UP]
    if live:
        raise SystemExit(f"Nothing is run where the network can be reached: {live[0]} is up.")


def raise_loopback() -> None:
    _ask(SET_FLAGS, "lo", _flags("lo") | UP)


def _flags(interface: str) -> int:
    return _ask(GET_FLAGS, interface, 0)


def _ask(operation: int, interface: str, flags: int) -> int:
    with socket.socket() as handle:
        reply = fcntl.ioctl(handle, operation, REQUEST.pack(interface.encode(), flags))
    return int(REQUEST.unpack(reply)[1])
