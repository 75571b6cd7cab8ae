"""Input past a documented limit is refused by name, in a process that has 2 GB of memory."""

import gzip
import os
import resource
import subprocess
import sys
import zipfile

import pytest


def endless(start, piece):
    """3 GiB, unpacked."""
    return gzip.compress(start) + gzip.compress(piece * (2**22 // len(piece))) * 768


def lines(template, count):
    return "".join(template.format(k=k) + "\n" for k in range(count)).encode()


def huge_table(path):
    with open(path, "wb") as file:
        file.write(b"a,b\n" + b"1,2\n" * 2**18)
        file.truncate(2**33 + 1)  # a hole, which takes no room


def huge_model(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("coef.npy", b"")
        archive.getinfo("coef.npy").file_size = 2**31 + 1


FILES = {
    "line.gz": (lambda: endless(b"1 ", b"1:1 "), "67,108,864 characters"),
    "line.csv.gz": (lambda: endless(b"a,b\n1,", b"x"), "16,777,216 bytes"),
    "index": (lambda: b"1 1:1\n-1 99999999999:1\n", "2,147,483,646"),
    "classes": (lambda: lines("w{k} 1:1", 100_000), "10,000 different labels"),
    "coefficients": (lambda: lines("w{k} 1000000:1", 9000), "134,217,728"),
    "columns.csv": (lambda: lines("1," * 1_000_000 + "{k}", 5), "100,000 for a table"),
}


def refusal(*arguments):
    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # each thread reserves address space

    command = [sys.executable, "-m", "descend", *arguments]
    run = subprocess.run(command, capture_output=True, text=True, preexec_fn=confine)
    assert (run.returncode, run.stdout) == (2, ""), run.stderr
    return run.stderr


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")


@pytest.mark.parametrize("name", FILES)
def test_data_past_a_limit_is_refused(name, tmp_path):
    content, limit = FILES[name]
    (tmp_path / name).write_bytes(content())
    assert f"limit of {limit}" in refusal("fit", tmp_path / name)


@pytest.mark.parametrize(("command", "write", "limit"), [("fit", huge_table, 8), ("show", huge_model, 2)])
def test_a_file_that_is_too_large_is_refused_unread(command, write, limit, tmp_path):
    write(tmp_path / "file")
    assert f"limit of {limit} GiB" in refusal(command, tmp_path / "file")
