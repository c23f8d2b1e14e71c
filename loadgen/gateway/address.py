"""Where a gateway that stands between runs can be found."""

import hashlib
import os
import stat
from pathlib import Path

from loadgen.errors import BadInput
from loadgen.profile.models.dependencies import split_address
from loadgen.profile.models.profile import Profile


def socket_path(profile: Profile) -> Path:
    """The same for all of a user's profiles that listen on the same addresses."""
    # Not TMPDIR, which differs between shells and can be too long for a socket's name.
    directory = Path(f"/tmp/loadgen-{os.getuid()}")
    try:
        directory.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise BadInput(f"{directory}: cannot be made ({error.strerror}); clear the way") from None
    found = directory.lstat()
    # Whoever can reach the socket can inject faults, and have records written to any folder.
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise BadInput(f"{directory}: is not a folder that only you can use; remove it")
    addresses = sorted(split_address(each.listen) for each in profile.dependencies.values())
    return directory / f"{hashlib.sha256(repr(addresses).encode()).hexdigest()[:16]}.sock"
