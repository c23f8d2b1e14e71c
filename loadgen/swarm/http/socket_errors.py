"""Turns a socket's error into a CallError that says whose fault it is and names no host."""

import errno
import os
import socket
import ssl

from loadgen.errors import CallError
from loadgen.failures import FailureKind
from loadgen.wire.core.http_parser import CUT_SHORT

_OUT_OF = {
    errno.EMFILE: "file descriptors",
    errno.ENFILE: "file descriptors",
    errno.EADDRNOTAVAIL: "local ports",
    errno.ENOBUFS: "network buffers",
}
_NAME_MISMATCH_CODES = (62, 64)  # OpenSSL's text for these quotes the host


def from_os_error(error: OSError, *, connecting: bool) -> CallError:
    kind = FailureKind.UNREACHABLE if connecting else FailureKind.CONNECTION
    if isinstance(error, ssl.SSLCertVerificationError):
        mismatch = error.verify_code in _NAME_MISMATCH_CODES
        why = "it is for another host" if mismatch else error.verify_message
        return CallError(kind, "the certificate was refused", why)
    if isinstance(error, ssl.SSLError):
        reason = getattr(error, "reason", None) or "the connection closed"
        return CallError(kind, "TLS failed", reason.lower().replace("_", " "))
    if isinstance(error, socket.gaierror):
        try:
            # A resolver that cannot open its files or sockets reports an unknown host.
            socket.socket().close()
        except OSError as shortage:
            return from_os_error(shortage, connecting=connecting)
        return CallError(kind, "the host name could not be resolved")
    if error.errno in _OUT_OF:
        return CallError(FailureKind.GENERATOR, f"this machine ran out of {_OUT_OF[error.errno]}")
    if isinstance(error, TimeoutError):
        kind = FailureKind.TIMEOUT
    return CallError(kind, os.strerror(error.errno).lower() if error.errno else CUT_SHORT)
