"""A Bloom filter: a set of fixed size that may wrongly say yes, and never wrongly says no."""

import hashlib
import struct

BYTES = 1 << 20


class Sieve:
    def __init__(self, bits: bytes | None = None) -> None:
        self.bits = bytearray(bits or BYTES)

    def add(self, item: str) -> None:
        for byte, bit in _places(item):
            self.bits[byte] |= 1 << bit

    def __contains__(self, item: str) -> bool:
        return all(self.bits[byte] >> bit & 1 for byte, bit in _places(item))


def _places(item: str) -> list[tuple[int, int]]:
    numbers = struct.unpack(">8I", hashlib.sha256(item.encode()).digest())
    return [divmod(number % (BYTES * 8), 8) for number in numbers]
