"""The API reference lists what is public, and interface.txt pins it. A released line never changes."""

import inspect
import pickle
import pkgutil
import re
from pathlib import Path

from typer.main import get_command
from typer.testing import CliRunner

import descend
import descend.torch
from descend.cli.app import app

REFERENCE = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
ENTRIES = dict(re.findall(r"^::: (\S+)\n((?: .*\n)*)", REFERENCE, re.MULTILINE))
PINNED = Path(__file__).with_name("interface.txt")


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    text = str(inspect.Signature([p for p in parameters if p.name != "self"]))
    return re.sub("<function .*?>", "...", text)


def member(owner, name):
    found = (getattr(owner, "__dataclass_fields__", {}) | dict(inspect.getmembers(owner)))[name]
    return name + signature(found) if inspect.isfunction(found) else name


def library():
    for path, options in ENTRIES.items():
        found, name = pkgutil.resolve_name(path), re.sub(r"^descend\.(?!torch)(\w+\.)+", "", path)
        if path == "descend.estimators":  # their parameters are scikit-learn's
            yield from (f"{path}.{name}" for name in found.__all__)
        elif inspect.ismodule(found):
            yield from (f"{path}.{name}{signature(getattr(found, name))}" for name in found.__all__)
        else:
            yield name if "merge_init_into_class: false" in options else name + signature(found)
        for members in re.findall(r"members: \[(.*?)\]", options, re.DOTALL):
            yield from (f"{name}.{member(found, own)}" for own in re.findall(r"\w+", members))


def command_line():
    group = get_command(app)
    for name, command in {"descend": group, **{f"descend {k}": v for k, v in group.commands.items()}}.items():
        for parameter in command.params:
            flags = " ".join([*parameter.opts, *parameter.secondary_opts])
            default = "" if isinstance(parameter.default, bool | None) else f" = {parameter.default}"
            yield f"{name} {flags if flags[0] == '-' else parameter.metavar}{default}"


def test_the_reference_has_every_exported_name():
    exported = {f"{module.__name__}.{name}" for module in (descend, descend.torch) for name in module.__all__}
    assert exported <= set(ENTRIES)


def test_the_interface_is_as_released():
    assert {*library(), *command_line()} == set(PINNED.read_text(encoding="utf-8").splitlines())


def test_estimators_stay_in_the_modules_that_released_pickles_name():
    released = {
        "classifiers": "LinearSVC LogisticRegression",
        "deviances": "GammaRegressor PoissonRegressor TweedieRegressor",
        "logistic_cv": "LogisticRegressionCV",
        "regressors": "ElasticNet Lasso LinearRegression MultiTaskElasticNet MultiTaskLasso "
        "QuantileRegressor Ridge",
        "regressors_cv": "ElasticNetCV LassoCV RidgeCV",
        "streams": "SGDClassifier SGDRegressor",
    }
    for module, names in released.items():
        for name in names.split():
            pickled = f"cdescend.estimators.{module}\n{name}\n.".encode()
            assert pickle.loads(pickled) is pkgutil.resolve_name(f"descend.estimators.{name}")


def test_a_custom_objective_takes_its_keywords():
    constants = {
        "smoothness": 3,
        "term_smoothness": 4,
        "strong_convexity": 1,
        "gradient_bound": 5,
        "radius": 6,
    }
    problem = descend.FiniteSum(min, max, 2, convex=True, constraint=descend.Ball(1), **constants)
    assert {name: getattr(problem.constants, name) for name in constants} == constants


def test_the_command_prints_its_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"descend {descend.__version__}\n"
