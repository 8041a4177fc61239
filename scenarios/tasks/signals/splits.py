"""Which of a user's samples are for training, for validation and for testing."""

import numpy as np

from aggsim.agents.samples import Labels, are_numbers, known
from aggsim.scenarios.files.labels import brief, counted
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.readings import Readings
from aggsim.simulator import draws
from aggsim.simulator.base.arrays import Ints
from aggsim.simulator.base.errors import InputError

DEFAULT_SHARE = 0.15

_PARTS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("valid", "validation", "val", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}


def split(
    readings: Readings, usable: Ints, keys: SampleKeys, seed: int
) -> tuple[list[Ints], list[str]]:
    """Divide the `usable` samples into training, validation and test samples; and notes."""
    rng = draws.stream(seed, "split")
    if readings.splits is not None:
        return _as_given(readings, readings.splits, usable, keys, rng)
    notes = []
    if keys.split == "random":
        order = rng.permutation(usable)
    elif readings.times is None:
        order = usable
        notes.append("The samples were taken to be in order of time, the oldest first.")
    else:
        order = usable[np.argsort(readings.times.values[usable], kind="stable")]

    total = len(order) - 2 * keys.gap
    valid, test = (_count(size or DEFAULT_SHARE, total) for size in (keys.valid, keys.test))
    train = _count(keys.train, total) if keys.train else total - valid - test
    if train < 1 or train + valid + test > total:
        gaps = f" and two gaps of {keys.gap:,}" if keys.gap else ""
        raise InputError(
            f"{readings.origin}: {counted(len(order), 'sample')} cannot be split into "
            f"{max(train, 1):,} for task.train, {valid:,} for task.valid, "
            f"{test:,} for task.test{gaps}"
        )
    shares = [size for size in (keys.train, keys.valid, keys.test) if isinstance(size, float)]
    if len(shares) == 3 and np.isclose(sum(shares), 1):
        train = total - valid - test
    if unused := total - train - valid - test:
        notes.append(f"The split leaves {counted(unused, 'sample')} unused.")
    # Counted from the end, so that a chronological test set is the newest.
    test_start = len(order) - test
    valid_start = test_start - keys.gap - valid
    train_start = valid_start - keys.gap - train
    spans = (train_start, train), (valid_start, valid), (test_start, test)
    return [order[start : start + count] for start, count in spans], notes


def _count(size: int | float, total: int) -> int:
    # The nudge keeps 0.29 of 100 from being 28.
    return size if isinstance(size, int) else max(1, int(size * total + 1e-9))


def _as_given(
    readings: Readings,
    words: list[str | None],
    usable: Ints,
    keys: SampleKeys,
    rng: np.random.Generator,
) -> tuple[list[Ints], list[str]]:
    usable = usable[[words[sample] is not None for sample in usable.tolist()]]
    given = np.array([_PARTS.get(str(words[sample]).lower(), -1) for sample in usable.tolist()])
    for sample in usable[given < 0][:1].tolist():
        raise InputError(
            f"{readings.sample_place(sample)}: {keys.split!r} should be train, valid or test, "
            f"not {brief(words[sample])}"
        )
    train, valid, test = (usable[given == part] for part in range(3))
    notes = []
    if len(valid) and keys.valid:
        raise InputError(f"task.valid cannot be set, since {keys.split!r} marks validation samples")
    if not len(valid):
        order = train[::-1] if keys.is_series else rng.permutation(train)
        valid = np.sort(order[: _count(keys.valid or DEFAULT_SHARE, len(train))])
        train = np.setdiff1d(train, valid)
        notes.append(
            f"{keys.split!r} marks no validation samples, so {len(valid):,} were drawn from "
            "the training samples."
        )
    for part, purpose in (train, "training"), (test, "testing"):
        if not len(part):
            raise InputError(f"{readings.origin}: {keys.split!r} leaves no sample for {purpose}")
    return [train, valid, test], notes


def check_no_gap(readings: Readings, parts: list[Ints]) -> None:
    """Each part of a stream must be a run of ticks."""
    for part in parts:
        for place in np.flatnonzero(np.diff(part) != 1)[:1].tolist():
            raise InputError(
                f"{readings.sample_place(part.item(place + 1))}: there is a gap in time before it, "
                "as samples were dropped or are in another part. A stream needs a sample for every "
                'tick; task.missing = "hold", "mean" or "zero" fills readings in'
            )


def check_labeled(parts: list[Labels], origin: str) -> list[str]:
    """Each part needs something to go by. Returns a note, if anything is missing."""
    masks, numbers = [known(labels) for labels in parts], are_numbers(parts[0])
    noun = "target" if numbers else "label"
    for mask, purpose in zip(masks, ("training", "validation", "test"), strict=True):
        if not mask.any():
            raise InputError(f"{origin}: every {noun} of the {purpose} samples is missing")
    if numbers:
        learned = masks[0].reshape(-1, masks[0].shape[-1]).any(axis=0)
        for output in np.flatnonzero(~learned)[:1].tolist():
            raise InputError(f"{origin}: no training sample has a target for output {output}")
    missing = sum(int((~mask).sum()) for mask in masks)
    return [f"Left {counted(missing, f'missing {noun}')} out of training and scores."] * bool(
        missing
    )
