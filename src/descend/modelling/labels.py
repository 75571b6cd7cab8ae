"""What a file's labels mean: classes or numbers, and which loss they call for."""

import bisect
import collections
import itertools
import re

import numpy as np

from descend.data.checks import LARGEST_VALUE, MAX_CLASSES
from descend.files.examples import Examples
from descend.files.flags import flag, option_name
from descend.files.libsvm_tokens import NUMBER
from descend.files.wording import label_text, listing
from descend.losses.loss_term import LossTerm
from descend.modelling.design.categories import positions_among
from descend.modelling.design.recipe import Recipe

# Whole numbers measure something if there are more different ones than this, or they lie further apart.
FEW_CLASSES, CODE_SPAN = 20, 999
# They do too if the largest has at most this share of the commonest's rows, and on the way down to it none
# has more rows than an earlier one by this many standard deviations. Up to twice that share, it is open.
THIN_END, CHANCE_RISE = 0.25, 3.0
NAMES_A_CLASS = re.compile("(class|label|type|category|species)$", re.IGNORECASE)


def default_loss(data: Examples, rows: int, recipe: Recipe | None = None) -> str:
    """`data` has each different label of all the `rows`. Without a table's `recipe`, few labels are codes."""
    if are_lists(data.y):
        return "logistic"
    y = given_labels(data)
    distinct = set(y.tolist()) if y.dtype == object else np.unique(y)
    if len(distinct) <= 2:
        return "logistic"
    if y.dtype == object:
        _refuse_stray_words(data, y)
        return "multinomial"
    few_and_repeated = len(distinct) <= min(FEW_CLASSES, (rows + 1) / 2)
    are_codes = few_and_repeated and (y == np.round(y)).all() and y.min() >= y.max() - CODE_SPAN
    if are_codes and recipe and not (recipe.categorical_target or NAMES_A_CLASS.search(recipe.roles.target)):
        are_codes = not _thin_out(data, y)
    return "multinomial" if are_codes or (recipe and recipe.categorical_target) else "squared"


def _thin_out(data: Examples, y: np.ndarray) -> bool:
    """Counts and scores rise to one peak and then die away. The codes of classes come in no such order."""
    values, codes = np.unique(y, return_inverse=True)
    masses = np.bincount(codes, data.weights)
    rows = masses * max(len(y) / masses.sum(), 1.0)
    rest, end = rows[1:], rows[-1] / rows.max()  # counts often have a peak of zeros too
    falling = rest[rest.argmax() :]
    lowest = np.minimum.accumulate(falling)
    if end > 2 * THIN_END or (falling - lowest > CHANCE_RISE * np.sqrt(falling + lowest)).any():
        return False
    if len(values) > 3 and end <= THIN_END:
        return True
    by_chance = rows.max() - rows[-1] <= CHANCE_RISE * np.sqrt(rows.max() + rows[-1])
    if values[0] == 0 and not by_chance and (len(values) > 3 or (values[-1] == 2 and end <= THIN_END)):
        raise ValueError(
            f"{data.places.path}: the target runs from 0 to {values[-1]:g}, and may be counts or classes; "
            f"give {flag('loss', 'poisson')} or {flag('loss', 'multinomial')}"
        )
    return False


def numeric_target(data: Examples, loss: LossTerm) -> np.ndarray:
    y = given_labels(data)
    if y.dtype == object:
        row = first_word(y)
        raise data.places.error(row, f"the label {y[row]!r} is not a number, which a regression loss needs")
    if np.abs(y).max() > LARGEST_VALUE:
        row = int(np.abs(y).argmax())
        raise data.places.error(row, f"the label {y[row]:g} is beyond the limit of {LARGEST_VALUE:g}")
    if rule := _broken_rule(loss, y):
        row = bisect.bisect_left(
            range(len(y)), True, key=lambda last: bool(_broken_rule(loss, y[: last + 1]))
        )
        raise data.places.error(row, f"the target comes to {y[row]:g}, but {rule}")
    return y


def _broken_rule(loss: LossTerm, y: np.ndarray) -> str:
    """The loss's complaint, without the row, which it counts in its own way."""
    try:
        loss.check_targets(y)
    except ValueError as error:
        return str(error).partition(", but")[0]
    return ""


def training_classes(data: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them."""
    classes, codes = encode(given_labels(data))
    path = data.places.path
    if len(classes) == 1:
        raise ValueError(f"{path} has one class, {label_text(classes[0])!r}, and a fit needs two")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{path} has {len(classes):,} different labels, above the limit of {MAX_CLASSES:,} classes; "
            "if they measure something, use a regression loss"
        )
    return classes, codes


def with_positive(label: str, classes: np.ndarray | None, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two classes with this one second, where a positive margin stands for it."""
    if classes is None or len(classes) > 2 or codes.ndim > 1:
        raise ValueError(f"{flag('positive')} is for a target with two classes")
    names = [label_text(own) for own in classes]
    position = names.index(label) if label in names else positions_among(names, [label], False)[0]
    if position < 0:
        raise ValueError(
            f"{option_name('positive')}: there is no class {label!r}, only {names[0]!r} and {names[1]!r}"
        )
    return (classes, codes) if position else (classes[::-1], 1 - codes)


def are_lists(y: np.ndarray | None) -> bool:
    """Whether a row has any number of labels, as in a multi-label LIBSVM file."""
    return y is not None and isinstance(y[0], tuple)


def may_be_decimals(lists: np.ndarray) -> bool:
    return set(map(len, lists)) <= {1, 2}


def training_labels(data: Examples, loss: LossTerm) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels in the rows' lists, and a column of 0 and 1 for each."""
    path, listed = data.places.path, _flattened(data.y)
    if loss.per_class:
        raise ValueError(
            f"{path} has lists of labels, and the {loss.name} loss takes one a row; use logistic"
        )
    found, _ = encode(listed)
    if found.dtype.kind != "i" or found[0] < 0:  # beside -1 or 2.5, a comma is more likely a slip
        raise data.places.error(
            _first_list(data.y),
            "a list of labels, though not all labels are whole numbers from 0; "
            "if it is a number, write a decimal point",
        )
    if len(found) > MAX_CLASSES:
        raise ValueError(f"{path} has {len(found):,} different labels, above the limit of {MAX_CLASSES:,}")
    present, _ = match_lists(data.y, found)
    if (everywhere := present.all(axis=0)).any():
        raise ValueError(
            f"{path}: every row has the label {label_text(found[everywhere.argmax()])}; remove it"
        )
    return found, present


def match_lists(lists: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A column of 0 and 1 for each of a model's labels, and the labels that are not among them."""
    positions, unseen = match_classes(_flattened(lists), known)
    rows = np.repeat(np.arange(len(lists)), [len(own) for own in lists])
    present = np.zeros((len(lists), len(known)), np.int8)
    present[rows[positions >= 0], positions[positions >= 0]] = 1
    return present, unseen


def _flattened(lists: np.ndarray) -> np.ndarray:
    listed = list(itertools.chain.from_iterable(lists))
    return np.array(listed, object if str in map(type, listed) else float)


def encode(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, as integers, floats or words, and each row's position among them."""
    if y.dtype == object:
        texts = {label: label_text(label) for label in set(y.tolist())}
        position = {text: k for k, text in enumerate(sorted(set(texts.values())))}
        code = {label: position[text] for label, text in texts.items()}
        return np.array(list(position), object), np.fromiter(map(code.__getitem__, y.tolist()), np.intp)
    classes, codes = np.unique(y, return_inverse=True)
    whole = (classes == np.round(classes)).all() and abs(classes).max(initial=0) < 2**53
    return classes.astype(np.int64) if whole else classes, codes


def match_classes(y: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's position among a model's classes, or -1, and the labels that are not among them."""
    position = {label_text(label): k for k, label in enumerate(classes.tolist())}
    found, codes = encode(y)
    texts = [label_text(label) for label in found]
    unseen = [text for text in texts if text not in position]
    return np.array([position.get(text, -1) for text in texts], np.intp)[codes], unseen


def case_twins(classes: np.ndarray) -> list[str]:
    """The classes that differ from another in letter case alone."""
    texts = [label_text(label) for label in classes]
    counts = collections.Counter(text.casefold() for text in texts)
    return [text for text in texts if counts[text.casefold()] > 1]


def lone_classes(data: Examples, classes: np.ndarray, codes: np.ndarray) -> str:
    """The classes of a single row, with their places. Such a row is often a slip, or a second header."""
    rows = np.flatnonzero(np.bincount(codes)[codes] == 1).tolist()
    return listing([f"{label_text(classes[codes[row]]):.40} ({data.places.name(row)})" for row in rows], 3)


def given_labels(data: Examples) -> np.ndarray:
    if data.y is None:
        raise data.places.error(0, "no label; each line of a training file starts with one")
    if are_lists(data.y):
        raise data.places.error(
            _first_list(data.y),
            "a list of labels, where this model takes one; if it is a number, write a decimal point",
        )
    return data.y


def _first_list(lists: np.ndarray) -> int:
    return next((row for row, own in enumerate(lists) if len(own) > 1), 0)


def first_word(y: np.ndarray) -> int:
    words = (row for row, label in enumerate(y) if isinstance(label, str) and not NUMBER.fullmatch(label))
    return next(words, 0)


def _refuse_stray_words(data: Examples, y: np.ndarray) -> None:
    """A word among numbers is more often a header or a missing value than a class."""
    if not all(isinstance(label, str) for label in set(y.tolist())):
        row = first_word(y)
        raise data.places.error(
            row,
            f"the label {y[row]!r} is a word, but others are numbers; "
            f"if they are all classes, say so with {flag('loss', 'multinomial')}",
        )
