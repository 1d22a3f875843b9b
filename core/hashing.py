"""Content hashes that are the same on every machine. Runs store them, so they must not change."""

import hashlib
import json
import os
from typing import IO

import numpy as np

HASH_LENGTH = 24
"""The number of hexadecimal digits in a hash."""
READ_CHUNK_BYTES = 2**20

_JSON_ENCODER = json.JSONEncoder(sort_keys=True)


def compute_hash(*parts: object) -> str:
    """Return the truncated SHA-256 of a sequence of bytes, NumPy arrays and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            data = np.ravel(part).view(np.uint8).data
        elif isinstance(part, bytes):
            data = memoryview(part)
        else:
            data = memoryview(_JSON_ENCODER.encode(part).encode())
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()[:HASH_LENGTH]


def compute_file_hash(file: IO[bytes]) -> str:
    """Return `compute_hash(file.read())`, without loading the whole file into memory."""
    hasher = hashlib.sha256(os.fstat(file.fileno()).st_size.to_bytes(8, "little"))
    while chunk := file.read(READ_CHUNK_BYTES):
        hasher.update(chunk)
    return hasher.hexdigest()[:HASH_LENGTH]
