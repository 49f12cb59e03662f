"""The limits of one patch. They matter because every other write waits while a patch is planned."""

from hitch.common.errors import Code, HitchError

MIB = 1024 * 1024

# Entries of `edits`, or files in a `patch`.
MAX_EDITS = 200
MAX_HUNKS = 5000
# Occurrences that one edit with `replaceAll` changes.
MAX_REPLACEMENTS = 5000
MAX_PATCH_BYTES = 2 * MIB
# Lines in a `patch`. A line costs far more than its bytes.
MAX_LINES = 200_000
MAX_FILE_BYTES = 64 * MIB
# The total size of the files that one patch names.
MAX_LOADED_BYTES = 128 * MIB
# A file counts once for each search of it.
MAX_SEARCHED_BYTES = 1024 * MIB

SPLIT_HINT = "Split the patch into several calls."


class ByteBudget:
    """A limit on bytes. It is charged before the work is done, so that a refusal is quick."""

    def __init__(self, limit: int, activity: str) -> None:
        self._left = limit
        self._refusal = f"One patch may {activity} {limit // MIB} MiB in all."

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise HitchError(Code.TOO_LARGE, self._refusal, SPLIT_HINT)
