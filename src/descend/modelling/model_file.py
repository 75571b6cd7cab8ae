"""Save and load a model. Nothing in the file is trusted, and nothing in it is run."""

import itertools
import math
import os
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from descend.files.archive import HEADER, decode_array, read_members, write_archive
from descend.files.tables.spelling import DATE
from descend.losses.custom_loss import Loss
from descend.losses.named import named_loss
from descend.modelling.design.libsvm import LibsvmLayout
from descend.modelling.design.table import TableDesign
from descend.modelling.predictor import ERROR_KINDS, NOT_INFERRED, Design, FitRecord, Inference, Predictor

FORMAT = "descend model"
VERSION = 3
# The archive's limit, less room for the header and a very wide model's column numbers.
MAX_COEFFICIENTS = 2**27


class _Version(Struct):
    """What every format starts with."""

    format: str
    version: Annotated[int, Meta(ge=1, lt=2**31)]


class _StoredLayout(Struct, tag_field="kind", tag="libsvm"):
    index_base: Annotated[int, Meta(ge=0, le=1)]
    width: Annotated[int, Meta(gt=0, lt=2**31)]
    multilabel: bool = False


class _Header(_Version):
    loss: str
    classes: list[Annotated[int, Meta(ge=-(2**53), le=2**53)] | float | str | bool] | None
    preparation: TableDesign | _StoredLayout
    fit: FitRecord
    inference: Inference = NOT_INFERRED
    notes: tuple[str, ...] = ()
    variances: dict[str, Annotated[float, Meta(ge=0)]] = {}


def require_storable(loss: object) -> None:
    if isinstance(loss, Loss):
        raise ValueError("a fit with your own loss cannot be saved, as loading a model runs no code")


def save_model(model: Predictor, path: Path) -> None:
    require_storable(model.loss)
    layout = model.preparation
    stored = (
        layout
        if isinstance(layout, TableDesign)
        else _StoredLayout(layout.index_base, layout.width, layout.multilabel)
    )
    classes = None if model.classes is None else model.classes.tolist()
    records = model.fit, model.inference, model.notes, model.variances
    header = _Header(FORMAT, VERSION, model.loss.spec, classes, stored, *records)
    arrays = {"coef": np.asarray(model.coef, "<f8"), "intercept": np.asarray(model.intercept, "<f8")}
    if isinstance(layout, LibsvmLayout) and layout.columns is not None:
        arrays["columns"] = np.asarray(layout.columns, "<i4")
    upper = np.triu_indices(len(model.inference.prior_precisions))
    arrays |= {f"covariance_{kind}": stack[:, *upper] for kind, stack in model.covariances.items()}
    optional = {name: getattr(model, name) for name in ("level_variances", "totals", "histograms")}
    arrays |= {name: np.asarray(own, "<f8") for name, own in optional.items() if own is not None and own.size}
    write_archive(path, msgspec.to_builtins(header), arrays)


def read_model(path: str | os.PathLike[str]) -> Predictor:
    with open(os.fspath(path), "rb") as file:
        try:
            members = read_members(file)
            stored = msgspec.json.decode(members[HEADER])
            name, version = msgspec.structs.astuple(msgspec.convert(stored, _Version))
            require(name == FORMAT, "format")
            if version <= VERSION:
                stored = _from_format_1(stored) if version == 1 else stored
                return _decode(msgspec.convert(stored, _Header), members)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib, msgspec and NumPy share no narrower class
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{path} is not a descend model, or is damaged or cut short: {cause!s:.200}"
            ) from error
    raise ValueError(
        f"{path} has model format {version}, newer than the {VERSION} that is known here: upgrade descend"
    )


def _from_format_1(header: dict[str, Any]) -> dict[str, Any]:
    """Say what format 1 took for granted: two-digit years run from 1969, and durations are read as stored."""
    table = header["preparation"]
    if table["kind"] == "table":
        dates = [encoder["column"] for encoder in table["encoders"] if encoder.get("unit") == DATE]
        table["habits"] = {name: {"first_year": 1969} for name in [*dates, table["roles"]["target"]]}
        table["durations"] = False
    return header


def _decode(header: _Header, members: dict[str, bytes]) -> Predictor:
    loss = named_loss(header.loss)
    classes = _decode_classes(header.classes or []) if loss.classifies else None
    stored = header.preparation
    layout = _checked_table(stored) if isinstance(stored, TableDesign) else _decode_layout(stored, members)
    coef, intercept = (_finite_array(members, name, "<f8") for name in ("coef", "intercept"))
    one_margin = (classes is None or len(classes) == 2) and not layout.multilabel
    shapes: list[tuple[int, ...]] = [()] if one_margin else []
    if classes is not None:
        shapes.append((len(classes),))
    require(intercept.shape in shapes, "intercept")
    require(coef.shape == (*intercept.shape, layout.features), "coef")
    records = header.fit, header.inference, header.notes, header.variances
    arrays = _decode_errors(header.inference, coef, members) | _decode_weights(layout, members)
    return Predictor(loss, coef, intercept, classes, layout, *records, **arrays)


def _decode_errors(found: Inference, coef: np.ndarray, members: dict[str, bytes]) -> dict[str, Any]:
    """Formats 1 and 2 have errors for all features, and no covariances."""
    side = coef.size + 1 if found.covered is None else len(found.covered)
    require((np.diff(found.covered or [], prepend=-1, append=coef.size + 1) > 0).all(), "covered")
    for name in ("errors", "degrees", "inflation"):
        kinds = getattr(found, name)
        require(all(len(own) == side > 0 and coef.ndim == 1 for own in kinds.values()), name)
        require(set(kinds) <= set(ERROR_KINDS), name)
    require(not found.biases or (len(found.biases) == side and coef.ndim == 1), "biases")
    if not found.inflation:
        return {}
    require(
        set(found.inflation) == set(found.errors) and {"model", "larger"} & set(found.errors), "inflation"
    )
    require(len(found.prior_precisions) == side, "prior_precisions")
    covariances = {kind: _unpacked(members, f"covariance_{kind}", side) for kind in found.errors}
    if "level_variances.npy" not in members:
        return {"covariances": covariances}
    levels, others = _finite_array(members, "level_variances", "<f8"), coef.size + 1 - side
    require(
        levels.shape in ((others, 1), (others, 1 + side)) and (levels[:, 0] >= 0).all(), "level_variances"
    )
    return {"covariances": covariances, "level_variances": levels}


def _unpacked(members: dict[str, bytes], name: str, side: int) -> np.ndarray:
    """One or two symmetric matrices, from the rows of their upper triangles."""
    packed = _finite_array(members, name, "<f8")
    require(packed.shape in ((1, math.comb(side + 1, 2)), (2, math.comb(side + 1, 2))), name)
    stack, (rows, columns) = np.empty((len(packed), side, side)), np.triu_indices(side)
    stack[:, rows, columns] = stack[:, columns, rows] = packed
    require((np.einsum("kjj->kj", stack) >= 0).all(), name)
    return stack


def _decode_weights(layout: Design, members: dict[str, bytes]) -> dict[str, Any]:
    names = [name for name in ("totals", "histograms") if f"{name}.npy" in members]
    arrays = {name: _finite_array(members, name, "<f8") for name in names}
    if (totals := arrays.get("totals")) is not None:
        require(totals.shape == (layout.features + 1,) and totals[-1] > 0, "totals")
    if (histograms := arrays.get("histograms")) is not None:
        require(histograms.shape[1:] == (3,) and (histograms[:, 2] >= 0).all(), "histograms")
    return arrays


def _decode_classes(labels: list[Any]) -> np.ndarray:
    kinds = {type(label) for label in labels}
    require(len(kinds) == 1 and len(set(labels)) == len(labels) >= 2, "classes")
    require(kinds != {str} or all(label.isprintable() for label in labels), "classes")
    return np.array(labels, object if kinds == {str} else kinds.pop())


def _checked_table(table: TableDesign) -> TableDesign:
    used = [*table.roles.names, *(encoder.column for encoder in table.encoders)]
    require(len(set(used)) == len(used) and set(used) <= set(table.columns), "columns")
    require(table.encoders, "encoders")
    for encoder in filter(None, [*table.encoders, table.contrast]):
        require(encoder.features and encoder.is_valid(), encoder.__struct_config__.tag)
    factors = {encoder.column for encoder in table.encoders if "interact" in encoder.modifiers}
    require(set(itertools.chain(*table.interactions)) <= factors, "interactions")
    require(
        not table.contrast or (table.contrast.column in factors and "interact" in table.contrast.modifiers),
        "contrast",
    )
    return table


def _decode_layout(stored: _StoredLayout, members: dict[str, bytes]) -> LibsvmLayout:
    index_base, width = stored.index_base, stored.width
    if "columns.npy" not in members:
        return LibsvmLayout(index_base, width, None, stored.multilabel)
    columns = _finite_array(members, "columns", "<i4")
    require(columns.ndim == 1 and len(columns) > 0, "columns")
    require((np.diff(columns.astype(np.int64), prepend=-1, append=width) > 0).all(), "columns")
    return LibsvmLayout(index_base, width, columns, stored.multilabel)


def _finite_array(members: dict[str, bytes], name: str, dtype: str) -> np.ndarray:
    array = decode_array(members[f"{name}.npy"])
    require(array.dtype == dtype and np.isfinite(array).all(), name)
    return array


def require(condition: Any, name: object) -> None:
    if not condition:
        raise ValueError(f"its {name!r} is not valid")
