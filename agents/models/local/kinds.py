"""The class that a `[model]` table names, with its parameters."""

from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from torch import nn

from aggsim.agents.models.local.edge_varying import EdgeVarying
from aggsim.agents.models.local.filter import Filter
from aggsim.agents.models.local.model import Model
from aggsim.agents.models.local.recurrent import Recurrent
from aggsim.agents.models.local.views import Attributes
from aggsim.agents.models.settings import PYG, LocalSettings
from aggsim.protocols import plugins
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Settings, unknown_key, validate

MODELS: dict[str, type[Model]] = {
    "filter": Filter,
    "edge-varying": EdgeVarying,
    "recurrent": Recurrent,
}


def class_of(settings: LocalSettings) -> type | None:
    """None for a PyG module that is passed from Python."""
    kind, module = settings.kind, settings.module
    if kind == PYG:
        if find_spec("torch_geometric") is None:
            raise InputError('model.kind: PyTorch Geometric is missing; pip install "aggsim[pyg]"')
        return module and plugins.find(module, nn.Module, "model.module", "aggsim.modules", ())  # type: ignore[return-value]
    if kind in MODELS:
        return MODELS[str(kind)]
    names = ["aggregation", "streaming", "ridge", *MODELS, PYG]
    return plugins.find(kind, Model, "model.kind", "aggsim.models", names)


def parameters(settings: LocalSettings) -> dict[str, Any]:
    """Validated, and with their defaults. A PyG module's go to its constructor as they are."""
    given, cls = settings.model_extra or {}, class_of(settings)
    if cls is not None and settings.kind == PYG:
        return given
    record = Settings if cls is None else _record(cls)
    if complaint := unknown_key(given, [*LocalSettings.model_fields, *record.model_fields]):
        raise InputError(f"model: {complaint}")
    return dict(validate(record, given, "model"))


def unbuilt(settings: LocalSettings, gnn: nn.Module | None, attributes: Attributes | None) -> Model:
    cls = class_of(settings)
    if settings.kind != PYG and cls is not None:
        model: Model = cls()
        vars(model).update(parameters(settings))
        return model
    if (cls is None) == (gnn is None):
        raise InputError(
            "model.module: name a PyG class here, or else pass a trained module as gnn="
        )
    # Imported here because PyG is optional, and takes seconds.
    from aggsim.agents.models.local.pyg import Pyg

    source = cls or gnn
    assert source is not None
    return Pyg(source, parameters(settings), attributes)


@lru_cache(maxsize=64)
def _record(cls: type) -> type[Settings]:
    return plugins.parameters(cls, Model, Settings, LocalSettings, "model.kind")
