"""Seeds that follow from names and numbers alone, on any machine."""

import hashlib


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:8]) >> 1
