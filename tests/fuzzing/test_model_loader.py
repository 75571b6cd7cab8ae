"""Any bytes are refused with the file's name, or give a model that every command can use."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import descend
from descend.cli.app import app

MODELS = Path(__file__).parent.parent / "release" / "models"
PIECES = [b"\0", b"\xff", b"\xff\xff\xff\x7f", b"\1", b"\x08", *b"( ) , - 9 ' [ { \" <f4 |O >f8 True".split()]
VALUES = [
    *[None, True, False, 0, 1, -1, 2, 2**31 - 1, 2**63, 10**400, [], {}, [[]], [""], [0.5, 1.5], ["a", "b"]],
    *[0.0, -1.0, 5e-324, 1e308, -1e308, float("nan"), float("inf"), [1, float("inf"), float("nan")]],
    *["", " ", "a", "\0", "\ud800", "\x1b[2J", "=1+1", "[/b]", "x" * 5000, "%", ",", "dmy", "date"],
    *["table", "libsvm", "numeric", "categories", "bins", "logistic", "multinomial", "squared", "poisson"],
    *["hinge", "huber:1e308", "quantile:0.5", "huber:nan", [0.5, float("inf"), float("nan")]],
]
SHAPES = [(), (0,), (1,), (2,), (3,), (4,), (1, 4), (2, 4), (3, 4), (3, 0), (3, 4, 1)]


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def change_header(rng, members):
    header = json.loads(members["model.json"])
    for _ in range(rng.choice([1, 1, 2, 3])):
        (node, key), (other, other_key) = rng.choices(list(places(header)), k=2)
        alike = [value for value in VALUES if type(value) is type(node[key])] or VALUES
        new = rng.choice([rng.choice(VALUES), rng.choice(alike), rng.choice(alike), other[other_key]])
        node[key] = json.loads(json.dumps(new))
        if rng.random() < 0.1:
            del node[key]
    members["model.json"] = json.dumps(header).encode()


def change_array(rng, members):
    name = rng.choice(sorted({*members, "columns.npy"} - {"model.json"}))
    shape = np.load(io.BytesIO(members.get(name, members["coef.npy"]))).shape
    values = rng.choices([0, 1, 2, 3, -1, 1e308, -1e308, 5e-324], k=rng.randint(1, 4))
    array = np.resize(np.array(sorted(values)), rng.choice([shape, shape, rng.choice(SHAPES)]))
    with np.errstate(all="ignore"):
        np.save(stream := io.BytesIO(), array.astype(rng.choice(["<f8", "<f8", "<i4", ">f8", "U1", object])))
    members[name] = stream.getvalue()


def variant(rng, members, mutate):
    """Most changes are made inside the archive, where its checksums do not catch them."""
    members, kind = dict(members), rng.random()
    if kind < 0.55:
        change_header(rng, members)
    elif kind < 0.7:
        change_array(rng, members)
    elif kind < 0.85:
        name = rng.choice(list(members))
        members[name] = mutate(rng, members[name], PIECES)
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, rng.choice([0, zipfile.ZIP_DEFLATED]))
    return stream.getvalue() if kind < 0.85 else mutate(rng, stream.getvalue(), PIECES)


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        ("libsvm-1", "rows.libsvm"),
        ("table-1", "rows.csv"),
        ("habits-2", "habits.csv"),
        ("table-3", "rows.csv"),
    ],
)
def test_a_changed_model_is_refused_or_usable(cases, mutate, tmp_path, capsys, model, rows):
    with zipfile.ZipFile(MODELS / f"{model}.model") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    path, main, outcomes = tmp_path / "model", get_command(app), set()
    for rng in cases(200):
        path.write_bytes(variant(rng, members, mutate))
        try:
            descend.load_model(path)
        except ValueError as error:
            assert str(error).startswith(str(path)) and len(str(error)) < 500
            outcomes.add("refused")
            continue
        for command in (["show"], ["show", "--csv"], ["show", "--json"], ["predict", str(MODELS / rows)]):
            with pytest.raises(SystemExit) as ending:
                main([command[0], str(path), *command[1:]])
            out, err = capsys.readouterr()
            blames_rows = "predict" in command and f"error: {MODELS / rows}" in err
            assert ending.value.code == (2 if blames_rows else 0) and "\x1b" not in err, err
            assert "\x1b" not in out or "--csv" in command
            if "--json" in command:
                json.loads(out, parse_constant=refuse)
        outcomes.add("used")
    assert outcomes == {"refused", "used"}
