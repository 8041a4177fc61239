"""An unmodified PyTorch Geometric module as a model.

On a node, `forward` runs on that node's star: the node and its neighbors. To wait for a round it is
stopped, and later run again from the top with the messages so far. Threads would break modules that
keep state on self.
"""

import copy
import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from aggsim.agents.copying import deep_copy, shallow_copy
from aggsim.agents.fabric import Fabric, at_once, link_signals_of, links_of
from aggsim.agents.messages import InLinks
from aggsim.agents.model import Model
from aggsim.agents.models.gnn import Site, under
from aggsim.agents.models.pyg.calling import Casts, Form, Inputs, Wanted
from aggsim.agents.models.pyg.interception import NEEDS_DEGREES, Ask, intercepted
from aggsim.agents.models.pyg.state import STATE_NAME
from aggsim.agents.models.pyg.views import AsGiven, OwnStar, Shown, Told, Whole, apart
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError

# What constructors call the numbers of features and of outputs.
_INPUTS = "in_channels", "in_features", "num_features", "num_node_features", "node_features"
_OUTPUTS = "out_channels", "out_features", "num_classes", "outputs"


class _Waiting(BaseException):
    """Stops `forward` until a round is over. It is not an `Exception`, which that might catch."""


class Pyg(Model):
    """A PyG module as a model. `source` is a trained one, or a class with its `arguments`.

    Where nodes move it is shown no edges, and each layer is then run on the messages that came.
    """

    def __init__(self, source: nn.Module | type, arguments: Mapping[str, Any], site: Site) -> None:
        super().__init__()
        self._plan = source, arguments, site
        self._node: int | None = None
        self._casts, self._moves = Casts(), site.moves
        if site.moves:
            self._why_it_differs = f"Where nodes move, it must not need {NEEDS_DEGREES}"

    def build(self, features: int, outputs: int) -> None:
        source, arguments, site = self._plan
        del self._plan
        # A trained module gets x in the shape of its Data's.
        shape = None if isinstance(source, type) else getattr(site.attributes, "x_shape", None)
        self._shape = shape if shape is not None and math.prod(shape) == features else (features,)
        if isinstance(source, type):
            names = {*inspect.signature(source).parameters}
            sizes = dict.fromkeys((*_INPUTS, "features"), features) | dict.fromkeys(
                _OUTPUTS, outputs
            )
            if self.link_features:
                sizes["edge_dim"] = self.link_features
            if getattr(source, "supports_edge_attr", False):  # PyG's own pass it on to their layers
                names.add("edge_dim")
            source = source(
                **{n: size for n, size in sizes.items() if n in names} | dict(arguments)
            )
        links = InLinks.none(len(self._built_on.diagonal)) if self._moves else self._built_on
        self.module = _private_copy(source)
        self._whole = Whole(links, site.attributes)
        if any(isinstance(layer, nn.Embedding) for layer in self.module.modules()):
            self._index_features = (site.probes[0] % 1 == 0).all(axis=0)
        # In a bag of words, standardizing would make the rarest words the loudest.
        self._keeps_inputs = features >= 20 and bool((site.probes[0] == 0).mean() >= 0.9)
        self._form = Form.by_signature(self.module)
        self._check_weights()
        tried_on = Whole(self._built_on, None) if self._moves else self._whole
        inputs = self._inputs(tried_on, torch.tensor(site.probes[:1]), site.link_probe)
        wanted = Wanted(outputs, not site.sizes.numbers, site.is_stream)
        self._form = Form.of(self.module, inputs, wanted)
        self.remarks = [*self._remarks(inputs, wanted)]

    def _fresh_copy(self) -> Self:
        return shallow_copy(self, module=deep_copy(self.module, self.module.parameters()))

    def _as_written(self) -> Self:
        plain = AsGiven(self._whole.graph, self._whole.attributes)
        return shallow_copy(self._fresh_copy(), _view=plain)

    def _copy_for(self, node: int) -> Self:
        """A node's view. Nodes share the module, as `forward` never waits while another runs."""
        return self._view_for(node)

    def _view_for(self, node: int) -> Self:
        part = shallow_copy(self, _node=node)
        vars(part).pop("_view", None)
        return part

    def standing_alone(self, units: "Units") -> nn.Module:
        """A copy of the module that takes plain readings, and puts out the targets' units."""
        module = deep_copy(self.module)
        module.register_forward_pre_hook(units.before, with_kwargs=True)
        module.register_forward_hook(partial(units.after, self._form))
        return module

    def star_of(self, node: int) -> dict[str, Tensor]:
        """What one node is told of the graph, for an export."""
        ends, by_edge, by_node = self._whole.star(node).one
        own = {"edge_index": ends, "weighted": torch.tensor(self._whole.is_weighted)}
        return own | under("by_edge", by_edge) | under("by_node", by_node)

    def told(self, star: Mapping[str, Tensor]) -> None:
        """Replace the graph by one node's star, as `star_of` gave it, for an exported node."""
        size, shown = len(self._built_on.weights) + 2, Shown(star["edge_index"], *apart(star))
        self._whole = Told(self._built_on, None, OwnStar(size, shown), bool(star["weighted"]))

    @cached_property
    def _view(self) -> Whole | OwnStar:
        return self._whole if self._node is None else self._whole.star(self._node)

    @property
    def _signals_are_weights(self) -> bool:
        names = self._form.arguments
        return self.link_features == 1 and "edge_weight" in names and "edge_attr" not in names

    def _check_weights(self) -> None:
        """Refuse to pass ones as a required `edge_weight`, if `edge_attr` may hold the weights."""
        attr, form = self._whole.one.by_edge.get("edge_attr"), self._form
        is_missed = attr is not None and "edge_attr" not in form.arguments and (attr != 1).any()
        has_weights = self._whole.is_weighted or self._signals_are_weights
        if is_missed and "edge_weight" in form.required and not has_weights:
            raise InputError(
                "model: forward needs edge_weight, and the Data has none; if edge_attr holds "
                'the weights, set graph.weight = "edge_attr"'
            )

    def _remarks(self, inputs: Inputs, wanted: Wanted) -> Iterator[str]:
        """Warnings about inputs that a user may expect the module to use, but it does not."""
        form = self._form
        for name in self._withheld:
            yield f"The module's forward has no argument {name}, so it does not see the graph's."
        for name in form.unfed(inputs.named, form.state.arguments):
            if wanted.is_stream:
                yield f'The module gets None as {name}. If that is its state, name it "state".'
            elif STATE_NAME.fullmatch(name):
                yield f"The module gets None as {name}, and so has no memory; see task.period."
        name = "edge_weight" if self._signals_are_weights else "edge_attr"
        if self.link_features and not self._withheld and not form.reads(self.module, inputs, name):
            yield "The module's outputs do not depend on the link signals."

    @property
    def _withheld(self) -> list[str]:
        """The names of the edges' tensors for which `forward` has no argument."""
        has = {*self._whole.one.by_edge} | ({"edge_attr"} if self.link_features else set())
        if not self._whole.is_weighted:
            has.remove("edge_weight")
        if self._signals_are_weights:
            has = has - {"edge_attr"}
        return [] if self._form.takes_data else sorted(has - self._form.arguments.keys())

    async def run(self, fabric: Fabric, x: Tensor) -> Any:
        view = self._view
        if isinstance(view, AsGiven):
            out = self._call(AsGiven(links_of(fabric), None) if self._moves else view, fabric, x)
            is_by_node = out.shape[:1] == x.shape[1:2]
            return self._form.logits(out.reshape(1, len(out) if is_by_node else 1, -1))
        if self._node is None:
            return self._forward(fabric, x, lambda name, own: at_once(getattr(fabric, name)(own)))
        answers: list[Any] = []
        while not answers or answers[-1] is not None:  # after the readout, only the sink goes on
            known = iter(answers)

            def replay(name: str, own: Tensor, known: Iterator[Any] = known) -> Any:
                if (answer := next(known, None)) is None:
                    raise _Waiting(name, own)
                return answer

            try:
                return self._forward(fabric, x, replay)
            except _Waiting as waiting:
                name, own = waiting.args
            answers.append(await getattr(fabric, name)(own))
        return None

    def _forward(self, fabric: Fabric, x: Tensor, ask: Ask) -> Tensor:
        asked, view = [], self._view

        def noting(name: str, own: Tensor) -> Any:
            asked.append(name)
            return ask(name, own)

        with intercepted(self.module, view, noting, self._moves):
            out = self._call(view, fabric, x)
        if "read_out" in asked:
            return self._form.logits(out.reshape(len(x), -1))
        if out.shape[:1] != view.rows(x).shape[:1]:
            raise InputError(
                f"model: it should put out a row for each node, not {[*out.shape]}. To pool over "
                "the nodes, give forward a batch, and use global_mean_pool or its kin"
            )
        return self._form.logits(view.own(out.reshape(len(out), -1)))

    def _call(self, view: Whole | OwnStar, fabric: Fabric, x: Tensor) -> Tensor:
        """Call `forward` once, with the state that the nodes remember, and remember the new one."""
        form, module, state = self._form, self.module, self._form.state
        # A node watches for casts only if the whole graph had any.
        with self._casts.in_dtype(x.dtype, self._node is None or self._casts.happen):
            inputs = self._inputs(view, x, link_signals_of(fabric))
            if not state:
                return form.outputs_in(form.call(module, inputs, {}))
            with state.put_on(module, self._recalled(view, fabric, len(inputs.x))) as passed:
                results = form.call(module, inputs, passed)
                new = form.states_in(results, len(passed))
                new += [attribute.of(module) for attribute in state.attributes]
            fabric.remember("state", view.own(state.packed(new)))
            return form.outputs_in(results)

    def _recalled(self, view: Whole | OwnStar, fabric: Fabric, rows: int) -> list[Any]:
        state, nodes = self._form.state, len(self._built_on.diagonal)
        if isinstance(old := fabric.recall("state", 0.0), Tensor):
            return state.unpacked(view.rows(old))
        own = torch.arange(rows) % nodes if self._node is None else torch.full([rows], self._node)
        return state.at_first(self.module, own, nodes)

    def _inputs(self, view: Whole | OwnStar, x: Tensor, link_signals: Floats | None) -> Inputs:
        rows = view.rows(x)
        ends, by_edge, by_node = view.shown(len(x))
        weights = by_edge.pop("edge_weight")
        if link_signals is not None:
            signals = view.on_edges(torch.tensor(link_signals).expand(len(x), -1, -1), ends)
            name = "edge_weight" if self._signals_are_weights else "edge_attr"
            is_flat = by_edge.get(name, signals).ndim == 1 or self._signals_are_weights
            by_edge[name] = signals[:, 0] if is_flat and signals.shape[1] == 1 else signals
        if self._whole.is_weighted or "edge_weight" in self._form.required:
            by_edge.setdefault("edge_weight", weights)
        given = {
            n: t.to(x.dtype) if t.is_floating_point() else t for n, t in (by_edge | by_node).items()
        }
        given["batch"] = torch.arange(len(x)).repeat_interleave(len(rows) // len(x))
        return Inputs(rows.reshape(len(rows), *self._shape), ends, given)


@dataclass(frozen=True)
class Units:
    """The standardizing around a module, as hooks on its `forward`."""

    center: Tensor
    scale: Tensor
    # The targets' center and scale. None if the outputs are logits or go to a readout.
    of_outputs: tuple[Tensor, Tensor] | None

    def before(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        if not args:
            name = next(iter(inspect.signature(module.forward).parameters))
            return args, kwargs | {name: self._standardized(kwargs[name])}
        return (self._standardized(args[0]), *args[1:]), kwargs

    def after(self, form: Form, module: nn.Module, args: Any, result: Any) -> Any:
        if self.of_outputs is None:
            return result
        results = [*result] if isinstance(result, tuple | list) else [result]
        out = results[form.place]
        center, scale = (constant.to(out.dtype) for constant in self.of_outputs)
        if len(results) == len(form.state.arguments):  # a state must go back in as it came out
            return center + scale * out, *results
        results[form.place] = center + scale * out
        return tuple(results) if isinstance(result, tuple | list) else results[0]

    def _standardized(self, given: Any) -> Any:
        if isinstance(given, Data):
            return copy.copy(given).update({"x": self._standardized(given.x)})
        dtype = given.dtype if given.is_floating_point() else self.center.dtype
        return ((given - self.center) / self.scale).to(dtype)


def _private_copy(module: nn.Module) -> nn.Module:
    """A copy on the CPU, without anything that a layer has cached from another graph."""
    own = deep_copy(module)
    for layer in own.modules():
        if isinstance(layer, MessagePassing) and hasattr(layer, "cached"):
            caches = [name for name in vars(layer) if name.startswith("_cached_")]
            vars(layer).update(dict.fromkeys(caches), cached=False)
    return own.cpu()
