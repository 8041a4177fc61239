"""A user's own score, which training can optimize with no labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from aggsim.agents.samples import Samples
from aggsim.protocols import plugins
from aggsim.simulator.base.arrays import Ints, Mask
from aggsim.simulator.base.errors import InputError, users_code

if TYPE_CHECKING:  # a scenario is read without torch
    from torch import Tensor


class Batch(NamedTuple):
    """Some samples, as an objective sees them. What a task does not have is None."""

    # [samples, nodes, features], as they were read.
    signals: "Tensor"
    # [samples, links, features], in the order of `links`.
    link_signals: "Tensor | None"
    # The task's own labels or targets.
    targets: "Tensor | None"
    # [2, links]: the senders, and the receivers.
    links: "Tensor"
    # [samples, nodes]: false where an output did not come, and something else stands in for it.
    answered: "Tensor"


class Objective(ABC):
    """A score for all nodes' outputs together. It sees the whole network, which no node does."""

    name = "score"
    higher_is_better: bool
    # How many numbers each node puts out.
    outputs = 1

    @abstractmethod
    def score(self, outputs: "Tensor", samples: Batch) -> "Tensor":
        """The score of each sample, from outputs [samples, nodes, outputs]."""

    def loss(self, outputs: "Tensor", samples: Batch) -> "Tensor":
        """The one number that training minimizes."""
        mean = self.score(outputs, samples).mean()
        return -mean if self.higher_is_better else mean


def objective_named(reference: str | type) -> Objective:
    cls = plugins.find(reference, Objective, "task.objective", "aggsim.objectives", ())
    with users_code("task.objective"):
        objective: Objective = cls()
    needs = {
        "higher_is_better = True or False": type(getattr(objective, "higher_is_better", 0)) is bool,
        "outputs to a whole number above 0": type(objective.outputs) is int
        and objective.outputs > 0,
        "name to some words": isinstance(objective.name, str) and objective.name.strip(),
    }
    for need, is_met in needs.items():
        if not is_met:
            raise InputError(f"task.objective: {cls.__name__} should set {need}")
    return objective


def scores_of(
    objective: Objective,
    outputs: "Tensor",
    samples: Samples,
    some: Ints,
    answered: Mask | None = None,
) -> "Tensor":
    """The score [samples] of `outputs`, which belong to the samples with the indices `some`."""
    return _called(objective.score, (len(some),), outputs, samples, some, answered)


def loss_of(objective: Objective, outputs: "Tensor", samples: Samples, some: Ints) -> "Tensor":
    loss = _called(objective.loss, (), outputs, samples, some)
    if outputs.requires_grad and not loss.requires_grad:
        raise InputError(
            "task.objective: its loss has no gradient, so it cannot train a model. Compute it "
            "from the outputs in torch, or give a score that has none a method loss beside it"
        )
    return loss


def _called(
    method: Callable[..., Any],
    shape: tuple[int, ...],
    outputs: "Tensor",
    samples: Samples,
    some: Ints,
    answered: Mask | None = None,
) -> Any:
    """Call an objective's method on a `Batch`, and check that its result is finite and fits."""
    outputs = outputs.double()

    def tensor(values: Any) -> Any:
        copied = outputs.new_tensor(np.array(values, float))
        return copied if values.dtype.kind == "f" else copied.long()

    assert samples.links is not None
    link_signals, targets = (
        None if values is None else tensor(values[some])
        for values in (samples.link_signals, samples.targets)
    )
    came = tensor(np.ones(outputs.shape[:2]) if answered is None else answered).bool()
    batch = Batch(
        tensor(samples.signals(some)), link_signals, targets, tensor(samples.links.ends), came
    )
    with users_code("task.objective"):
        found = method(outputs.clone(), batch)
    name = method.__qualname__
    if type(found) is not type(outputs) or found.shape != shape:
        what = [*found.shape] if type(found) is type(outputs) else f"a {type(found).__name__}"
        wanted = f"a number for each sample, {[*shape]}" if shape else "one number"
        raise InputError(f"task.objective: {name} should return a tensor with {wanted}, not {what}")
    if outputs.isfinite().all() and not found.isfinite().all():
        raise InputError(
            f"task.objective: {name} is not finite for these outputs, which can be any numbers; "
            "bound them, as with sigmoid. A missing target is NaN"
        )
    return found.double()
