"""Kills, crowds and long lives."""

import gc
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import descend

MODELS = Path(__file__).parent / "models"
DIES_WHILE_SAVING = """
import os, signal, numpy, descend.cli
numpy.lib.format.write_array = lambda *arguments, **options: os.kill(os.getpid(), signal.SIGKILL)
descend.cli.main()
"""
PREDICT = [sys.executable, "-m", "descend", "predict", MODELS / "libsvm-1.model", MODELS / "rows.libsvm"]


def test_a_kill_while_saving_keeps_the_old_model(tmp_path):
    (model := tmp_path / "model").write_bytes(old := (MODELS / "table-1.model").read_bytes())
    command = [sys.executable, "-c", DIES_WHILE_SAVING, "fit", MODELS / "rows.libsvm", "-o", model]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert model.read_bytes() == old


def predicting(cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.Popen(
        PREDICT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_eight_cold_processes_fill_one_cache(tmp_path):
    crowd = [predicting(tmp_path) for _ in range(8)]
    outputs = {process.communicate()[0] for process in crowd}
    assert [process.returncode for process in crowd] == [0] * 8
    out, err = predicting(tmp_path).communicate()
    assert outputs == {out} and "compiling" not in err


def test_a_cache_that_cannot_be_written_only_costs_time():
    out, err = predicting(Path(os.devnull, "cache")).communicate()
    assert out.startswith("prediction,") and "accuracy" in err


@pytest.mark.skipif(sys.platform != "linux", reason="it counts open files in /proc")
def test_a_thousand_fits_leave_nothing_behind():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10_000, 25)), rng.integers(2, size=10_000)
    few_rows = [(scipy.sparse.csr_array(X[:50]), "sdca"), (X[:50], "svrg"), (X[:50], "sgd"), (X[:50], "gd")]
    kinds = [(X, "newton"), *few_rows]  # the first is large enough for threads

    def held_after(fits):
        for k in range(fits):
            rows, method = kinds[k % len(kinds)]
            problem = descend.LinearProblem(rows.copy(), y[: rows.shape[0]], "logistic", l2=1 + k / fits)
            descend.minimize(problem, method, max_passes=3, threads=2)
        gc.collect()
        return np.array(
            [tracemalloc.get_traced_memory()[0], threading.active_count(), len(os.listdir("/proc/self/fd"))]
        )

    held_after(len(kinds))
    tracemalloc.start()
    try:
        before = held_after(50)
        memory, threads, files = held_after(1000) - before
    finally:
        tracemalloc.stop()
    # A thread is added to the pool if the idle one is slow to say so.
    assert memory < 100_000 and threads <= 2 and files <= 0
