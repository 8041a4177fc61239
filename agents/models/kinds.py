"""The model that a `[model]` table names, with its parameters."""

from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from torch import nn

from aggsim.agents.model import Model
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.models.controller import Controller
from aggsim.agents.models.edge_varying import EdgeVarying
from aggsim.agents.models.filter import Filter
from aggsim.agents.models.gnn import Gnn, Site
from aggsim.agents.models.recurrent import Recurrent
from aggsim.agents.models.ridge import Ridge
from aggsim.agents.models.settings import PYG, Architecture, LocalSettings
from aggsim.agents.models.streaming import Streaming
from aggsim.agents.models.wrapped import Wrapped
from aggsim.protocols import plugins
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Settings, unknown_key, validate

# The kinds that standardize and read out in their own way, and have their own settings.
_COMPLETE: dict[str, Any] = {"aggregation": Aggregation, "streaming": Streaming, "ridge": Ridge}
# The built-in kinds that are written like a user's model.
MODELS: dict[str, type[Model]] = {
    "filter": Filter,
    "edge-varying": EdgeVarying,
    "recurrent": Recurrent,
}


def untrained(settings: Architecture, site: Site) -> Gnn:
    if isinstance(settings, LocalSettings):
        return Wrapped(settings, site, _unbuilt(settings, site), settings.kind not in MODELS)
    if settings.kind == "streaming" and site.sizes.controller:
        return Controller(settings, site)
    return _COMPLETE[settings.kind](settings, site)


def class_of(settings: LocalSettings) -> Any:
    """The class that the settings name, or None for a PyG module that is passed from Python."""
    kind, module = settings.kind, settings.module
    if kind == PYG:
        if find_spec("torch_geometric") is None:
            raise InputError('model.kind: PyTorch Geometric is missing; pip install "aggsim[pyg]"')
        return module and plugins.find(module, nn.Module, "model.module", "aggsim.modules", ())
    if kind in MODELS:
        return MODELS[str(kind)]
    return plugins.find(kind, Model, "model.kind", "aggsim.models", [*_COMPLETE, *MODELS, PYG])


def parameters(settings: LocalSettings) -> dict[str, Any]:
    """The model's parameters, validated and with their defaults.

    A PyG module's are not validated, and go to its constructor as they are.
    """
    given, cls = settings.model_extra or {}, class_of(settings)
    if cls is not None and settings.kind == PYG:
        return given
    record = Settings if cls is None else _record(cls)
    if complaint := unknown_key(given, [*LocalSettings.model_fields, *record.model_fields]):
        raise InputError(f"model: {complaint}")
    return dict(validate(record, given, "model"))


def _unbuilt(settings: LocalSettings, site: Site) -> Model:
    cls = class_of(settings)
    if settings.kind != PYG:
        model: Model = cls()
        vars(model).update(parameters(settings))
        return model
    if (cls is None) == (site.module is None):
        raise InputError(
            "model.module: name a PyG class here, or else pass a trained module as gnn="
        )
    # Imported here because PyG is optional, and takes seconds.
    from aggsim.agents.models.pyg.adapter import Pyg

    source: Any = cls or site.module
    return Pyg(source, parameters(settings), site)


@lru_cache(maxsize=64)
def _record(cls: type) -> type[Settings]:
    return plugins.parameters(cls, Model, Settings, LocalSettings, "model.kind")
