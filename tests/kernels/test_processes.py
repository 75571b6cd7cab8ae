"""The disk cache, threads and forks."""

import functools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import targets
from threadpoolctl import threadpool_info

import descend

LOGGING = "import logging, numpy as np; logging.basicConfig(level='INFO')\n"
FIT = """
import descend
X = np.random.default_rng(0).normal(size=(50, 3))
print(descend.minimize(descend.LinearProblem(X, X[:, 0] > X[:, 1], "logistic", l2=0.1)).status)
"""
BLEND = "from descend.kernels.vectors import blend; print(blend(1, np.ones(1), 2, np.ones(1)))"


def start(code, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-c", LOGGING + code], env=os.environ | environment, **pipes)


def output(process):
    return process.communicate(timeout=120)[0]


def test_a_second_process_compiles_nothing():
    output(start(FIT))  # this process may hold kernels that other tests stored elsewhere
    assert output(start(FIT)) == "certified\n"


def test_cold_processes_share_a_cache_and_a_damaged_one_only_costs_time(tmp_path):
    cold = [start(BLEND, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    outputs = [output(process) for process in cold]
    assert all(text.endswith("[3.]\n") for text in outputs) and "compiling" in "".join(outputs)
    (stored,) = tmp_path.rglob("*.nbc")
    stored.write_bytes(stored.read_bytes()[:500])
    for folder in (tmp_path, stored / "not a folder"):
        text = output(start(BLEND, NUMBA_CACHE_DIR=str(folder)))
        assert "compiling" in text and text.endswith("[3.]\n")


def test_kernels_are_compiled_even_if_numba_is_told_not_to(tmp_path):
    code = FIT + "import numba; print(type(numba.njit(lambda: 0)).__name__)"
    text = output(start(code, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path)))
    assert text.endswith("certified\nfunction\n")


@pytest.mark.parametrize("before", ["", "fit()"])
def test_a_fit_may_come_after_the_main_thread_has_ended(before):
    code = f"""
import threading, descend
X = np.random.default_rng(0).normal(size=(5000, 100))
def fit():
    print(descend.minimize(descend.LinearProblem(X, X[:, 0] > 0, "logistic", l2=0.1), threads=2).status)
{before}
threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()
"""
    assert output(start(code)).count("certified\n") == 1 + bool(before)


@functools.cache
def large_data():
    """Enough for every engine to use two threads, and float32 Gram matrices."""
    rng = np.random.default_rng(0)
    X = sp.csr_array(rng.random((6000, 250)) * (rng.random((6000, 250)) < 0.5))
    return X, targets("logistic", X, rng)


def fitted_bits(method):
    problem = descend.LinearProblem(*large_data(), "logistic", l2=1e-3)
    return descend.minimize(problem, method, seed=7, threads=2, max_passes=6).x.tobytes()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["newton", "sdca", "svrg"])
def test_one_seed_gives_the_same_bits_in_threads_and_forks(method):
    serial, blas = fitted_bits(method), threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fitted_bits, [method] * 8)) == {serial}
    assert threadpool_info() == blas
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(2) as forks:
            assert forks.map_async(fitted_bits, [method] * 2).get(60) == [serial] * 2
