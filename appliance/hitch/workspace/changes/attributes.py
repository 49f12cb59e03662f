"""A file's owner, group and extended attributes, which a write must not lose.

ACLs and SELinux labels are extended attributes too.
"""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass, field

# Of one file's names and values. A file with more is overwritten in place instead of copied.
MAX_XATTR_BYTES = 64 * 1024

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")
# They vouch for the old content, and the kernel drops or renews them at any write.
_BOUND_TO_CONTENT = ("security.capability", "security.ima", "security.evm")


@dataclass(frozen=True)
class Attributes:
    uid: int
    gid: int
    # Values in hexadecimal, by name. None if they cannot be read.
    xattrs: dict[str, str] | None
    links: int = field(default=1, compare=False)


def read_attributes(descriptor: int) -> Attributes:
    status = os.fstat(descriptor)
    return Attributes(status.st_uid, status.st_gid, _read_xattrs(descriptor), status.st_nlink)


def copy_attributes(descriptor: int, wanted: Attributes) -> list[str]:
    """Gives a new file or folder as much of `wanted` as this process may, and names the rest."""
    found = read_attributes(descriptor)
    if found == wanted and wanted.xattrs is not None:
        return []
    # Apart, since an ordinary user may change the group but never the owner.
    for ids in ((-1, wanted.gid), (wanted.uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, *ids)
    if wanted.xattrs is not None and found.xattrs is not None:
        _write_xattrs(descriptor, found.xattrs, wanted.xattrs)
    found = read_attributes(descriptor)
    kept = {
        "owner": found.uid == wanted.uid,
        "group": found.gid == wanted.gid,
        "extended attributes": wanted.xattrs is not None
        and wanted.xattrs.items() <= (found.xattrs or {}).items(),
    }
    return [name for name, is_kept in kept.items() if not is_kept]


def _read_xattrs(descriptor: int) -> dict[str, str] | None:
    if not hasattr(os, "listxattr"):  # Python has these calls on Linux only.
        return None
    try:
        names = [name for name in os.listxattr(descriptor) if name not in _BOUND_TO_CONTENT]
        values = {name: os.getxattr(descriptor, name) for name in names}
    except OSError as error:
        return {} if error.errno in (errno.ENOTSUP, errno.ENOSYS) else None
    if sum(len(name) + len(value) for name, value in values.items()) > MAX_XATTR_BYTES:
        return None
    return {name: value.hex() for name, value in values.items()}


def _write_xattrs(descriptor: int, found: dict[str, str], wanted: dict[str, str]) -> None:
    # An ACL that the new file inherited from its folder could widen access.
    for name in (found.keys() - wanted.keys()) & set(_ACLS):
        os.removexattr(descriptor, name)
    # ACLs last: one can take away the write permission that the others need.
    for name in sorted(wanted, key=lambda name: name in _ACLS):
        if found.get(name) != wanted[name]:
            try:
                os.setxattr(descriptor, name, bytes.fromhex(wanted[name]))
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
