import hashlib
import os
import time
from pathlib import Path

from timetrial.common import files


def test_a_large_file_is_hashed_again_only_after_a_write(monkeypatch):
    monkeypatch.setattr(files, "BYTES_WORTH_REMEMBERING", 3)
    weights = Path("weights")
    weights.write_bytes(b"old")
    assert files.remembered_sha256(weights) == hashlib.sha256(b"old").hexdigest()
    with monkeypatch.context() as patched:
        patched.setattr(files, "sha256_of", None)
        assert files.remembered_sha256(weights) == hashlib.sha256(b"old").hexdigest()

    before = weights.stat()
    time.sleep(0.02)  # a file system's clock is that coarse
    weights.write_bytes(b"new")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` does
    assert files.remembered_sha256(weights) == hashlib.sha256(b"new").hexdigest()
