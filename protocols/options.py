"""The keys of `[protocol]` that shape the readout, lateness and sleep, under any protocol."""

from typing import Annotated

from pydantic import Field

from aggsim.simulator.base.settings import PositiveDuration, Settings

Retries = Annotated[int, Field(ge=0, le=1000)]


class Options(Settings):
    # A relay waits for its children, and sends one message.
    merge: bool = False
    # Acknowledge each hop of the readout, and repeat it so often, every `retry_after`.
    readout_retries: Retries | None = None
    retry_after: PositiveDuration | None = None
    # Try other neighbors when a hop is never acknowledged.
    reroute: bool = False
    # Lengthen the readout's timers by what its messages may have to wait in queues.
    queues: bool = False
    # In a stream, a message that misses its round may stand in for its sender's next one.
    use_late: bool = False
    # Switch the radio off once the node's part in an inference is done.
    sleep: bool = False
