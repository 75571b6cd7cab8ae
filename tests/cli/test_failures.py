import json
import os
import resource
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import descend
from descend.cli.console import notice

GOOD = "1 1:1\n-1 2:1\n"
OLD_MODEL = (Path(__file__).parents[1] / "release/models/libsvm-1.model").read_bytes()


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (GOOD + "1 2:x\n", "", "train, line 3: the value of index 2 is 'x'"),
        (GOOD + "1 3000000000:1\n", "", "line 3: index '3000000000' is above the limit"),
        (GOOD + "\n1 1:-1e200\n", "", "line 4: -1e+200 is beyond the limit"),
        ("", "", "train has no rows"),
        ("1 1:1\n+1 2:1\n", "", "train has one class, '1'"),
        ("1\n2\n", "", "no index:value pairs"),
        ("1:1\n2:1\n", "", "line 1: no label"),
        (GOOD + "NA 1:1\n", "", "line 3: the label 'NA' is a word, but others are numbers"),
        ("1 1:1\nhigh 2:1\n", "--loss squared", "line 2: the label 'high' is not a number"),
        (GOOD + "1,2 1:1\n", "", "line 3: a list of labels, though"),
        (GOOD, "--target 1", "--target is for tables"),
        ("".join(f"{k} 1:1\n" for k in range(10_001)), "--loss multinomial", "limit of 10,000 classes"),
        ("".join(f"w{k} 1000000:1\n" for k in range(200)), "", "200,000,000 coefficients"),
        (GOOD, "--loss poisson", "line 2: the target comes to -1, but the Poisson"),
        (GOOD, "--loss logistik", "logistik"),
        (GOOD, "--loss quantile:2", "tau"),
        (GOOD, "--method adam", "adam"),
        (GOOD, "--l2 -1", "l2"),
        (GOOD, "--l1 nan", "l1"),
        (GOOD, "--tol nan", "tol"),
        (GOOD, "--threads 0", "threads"),
    ],
    ids=lambda value: value[:25],
)
def test_bad_input_exits_2_and_leaves_the_model_alone(run, content, options, cause):
    Path("train").write_text(content)
    Path("model").write_bytes(OLD_MODEL)
    result = run(f"fit train -o model {options}", code=2)
    assert cause in result.stderr
    assert (result.stdout, Path("model").read_bytes()) == ("", OLD_MODEL)
    assert sorted(os.listdir()) == ["model", "train"]


def test_missing_and_mistaken_files_are_named(run):
    Path("train").write_text(GOOD)
    run("fit train -o model")
    Path("half").write_bytes(Path("model").read_bytes()[:500])
    assert "absent: No such file" in run("fit absent", code=2).stderr
    assert ".: Is a directory" in run("show .", code=2).stderr
    assert "train is not a descend model" in run("predict train model", code=2).stderr
    assert "half is not a descend model, or is damaged" in run("show half", code=2).stderr
    assert "train is also an input" in run("fit train -o ./train", code=2).stderr
    assert "model is also an input" in run("predict model train -o model", code=2).stderr
    assert "\\x1b[2J" in run("fit \x1b[2J", code=2).stderr


def test_an_unwritable_output_is_found_before_the_data_is_read(run):
    Path("train").write_text("not data at all")
    assert "cannot write absent/model" in run("fit train -o absent/model", code=2).stderr


def test_a_full_disk_keeps_the_old_model(run, start):
    Path("train").write_text(GOOD)
    run("fit train -o model")
    old = Path("model").read_bytes()
    process = start(
        "fit train -o model", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    )
    assert process.communicate()[1].endswith("error: cannot write model: File too large\n")
    assert (process.returncode, Path("model").read_bytes()) == (2, old)
    assert sorted(os.listdir()) == ["model", "train"]


@pytest.mark.parametrize("command", ["predict model train", "show model"])
def test_a_closed_pipe_ends_quietly(run, start, command):
    Path("train").write_text(GOOD)
    run("fit train -o model")
    process = start(command)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_notices_stay_out_of_the_csv_when_stderr_is_closed(run, start):
    Path("train").write_text(GOOD)
    run("fit train -o model")
    process = start("predict model train", preexec_fn=lambda: os.close(2))
    assert (process.communicate()[0], process.returncode) == (run("predict model train").stdout, 0)


def test_ctrl_c_saves_the_best_point_as_not_certified(run, start, sample):
    sample()
    run("fit train --method sgd --tol 0 --max-passes 3", code=1)  # so that nothing is left to compile
    process = start(
        "fit train -o model --method sgd --tol 0 --max-passes 1000000000 --json",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while "logistic loss" not in (line := process.stderr.readline()):
        assert line
    time.sleep(2)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert process.returncode == 130
    assert err.endswith("saved model, marked as not certified\n")
    fit = descend.load_model("model").fit
    assert fit.status == json.loads(out)["status"] != "certified"
    assert fit.objective < 0.6


def test_ctrl_c_keeps_the_finished_runs_of_a_comparison(run, sample, monkeypatch):
    def interrupting(columns, problem, method, **options):
        if (method.name, options["seed"]) == ("sgd", 1):
            raise KeyboardInterrupt
        return descend.minimize(problem, method, **options)

    sample()
    monkeypatch.setattr("descend.solve.compare.minimize_with", interrupting)
    result = run("compare train --method gd,sgd,svrg --max-passes 3 --json", code=130)
    assert {label: len(runs) for label, runs in json.loads(result.stdout).items()} == {"gd": 3, "sgd": 1}
    assert "interrupted after 4 of 9 runs" in result.stderr


def test_only_a_cold_run_says_that_it_is_compiling(run, start, tmp_path):
    Path("train").write_text(GOOD)
    run("fit train -o model")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    notices = [start("predict model train", env=environment).communicate()[1] for _ in range(2)]
    assert [text.count("compiling") for text in notices] == [1, 0]


def test_a_fit_imports_no_library_that_it_does_not_need(start):
    Path("train").write_text(GOOD)
    out, log = start("fit train", python_options=["-X", "importtime"]).communicate()
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert out.startswith("certified") and "numba" in imported
    assert not imported & {
        "sklearn",
        "matplotlib",
        "jinja2",
        "pandas",
        "pyarrow",
        "fastexcel",
        "narwhals",
        "scipy.stats",
    }


def test_predictions_are_utf8_in_any_locale(run, start):
    Path("train").write_text("café 1:1\nthé 2:1\n", encoding="utf-8")
    run("fit train -o model --loss squared_hinge")
    process = start("predict model train", env=os.environ | {"PYTHONIOENCODING": "ascii"}, encoding="utf-8")
    assert process.communicate()[0] == "prediction\ncafé\nthé\n"


def test_a_notice_is_one_write_so_that_threads_cannot_mix_lines(monkeypatch):
    writes = []
    monkeypatch.setattr("sys.stderr", SimpleNamespace(write=writes.append, flush=list))
    notice("fold 1")
    assert writes[0] == "fold 1\n"
