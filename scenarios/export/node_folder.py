"""What a node's folder holds. docs/export.md describes each file."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import safetensors
import safetensors.torch
from pydantic import Field, ValidationError

from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.setup.briefing import Briefing
from aggsim.agents.setup.part import Part, Plain
from aggsim.protocols.settings import ProtocolSettings
from aggsim.scenarios import migration
from aggsim.scenarios.config.paths import anchored
from aggsim.scenarios.config.scenario import model_settings
from aggsim.scenarios.export.programs import Recipe, program_of
from aggsim.scenarios.files.text import read_bytes, read_text
from aggsim.scenarios.tasks.sensing import Sensing
from aggsim.simulator.base.errors import DamagedError, InputError
from aggsim.simulator.base.settings import PositiveDuration
from aggsim.simulator.sockets.datagrams import KEY_BYTES

BRIEFING, WEIGHTS, KEYS = "briefing.json", "weights.safetensors", "keys.json"
VECTORS = "vectors.json"


class Exported(Part):
    format: int
    model: Recipe
    # The scenario's table, with a user's files named from the folder.
    protocol: dict[str, Any]
    time_limit_s: PositiveDuration
    sensing: Sensing = Sensing()


class Keys(Plain):
    format: int = migration.FORMAT
    # In hex, by the neighbor's number.
    keys: dict[int, Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * KEY_BYTES}}}$")]]


@dataclass(frozen=True)
class NodeFolder:
    part: Exported
    briefing: Briefing
    keys: dict[int, bytes]

    @classmethod
    def read(cls, folder: Path, cnn: CnnFactory | None = None) -> "NodeFolder":
        if not (folder / BRIEFING).is_file():
            raise InputError(f"{folder}: it has no {BRIEFING}; name one node's folder of an export")
        part = _read(Exported, folder / BRIEFING, migration.briefing)
        keys = _read(Keys, folder / KEYS).keys
        if keys.keys() != {neighbor.number for neighbor in part.neighbors}:
            raise DamagedError(f"{folder / KEYS}: these are not the keys of node {part.label!r}")
        if part.model.user_cnn != (cnn is not None):
            raise InputError(
                f"{folder}: it was trained with a CNN of your own; name its factory with --cnn"
                if part.model.user_cnn
                else f"{folder}: it was trained with the built-in CNN, so --cnn cannot apply"
            )
        stack = ProtocolSettings.of(anchored(part.protocol, folder, "protocol")).stack()
        settings = model_settings(anchored(part.model.settings, folder, "model"))
        try:
            tensors = safetensors.torch.load(read_bytes(folder / WEIGHTS))
            program = program_of(part, part.model, settings, tensors, cnn)
            part.wirings(part.topology())
            briefing = part.briefing(program, stack)
        except (DamagedError, LookupError, safetensors.SafetensorError) as error:
            raise DamagedError(
                f"{folder}: {WEIGHTS} and {BRIEFING} are damaged, or do not go together ({error})"
            ) from None
        return cls(part, briefing, {number: bytes.fromhex(key) for number, key in keys.items()})


def _read(kind: type[Any], path: Path, migrate: Callable[[Any], Any] = dict) -> Any:
    try:
        migration.format_of(table := json.loads(read_text(path)), path)
        return kind.model_validate(migrate(table))
    except InputError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except migration.MALFORMED as error:
        cause = str(error)
    raise DamagedError(f"{path}: damaged ({cause})")
