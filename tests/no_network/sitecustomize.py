"""With this folder on PYTHONPATH, each Python process notes and stops any use of an address beyond this machine."""

import ipaddress
import os
import socket
import sys
from pathlib import Path

NOTES = Path(os.environ["NO_NETWORK_NOTES"])


def is_here(host):
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host in ("", "localhost", socket.gethostname())
    return address.is_loopback or address.is_unspecified


def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if not is_here(os.fsdecode(host or "")):
        with (NOTES / "stopped").open("a") as notes:
            print(event, host, sys.argv, file=notes)
        raise PermissionError(f"{host} is not on this machine")


with (NOTES / "watched").open("a") as notes:
    print(*sys.orig_argv, file=notes)
sys.addaudithook(watch)
