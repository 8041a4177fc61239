"""What a node in C takes on a Cortex-M4F: flash, RAM and instructions, on an emulator.

Run it as `python benchmarks/motes.py`. It needs arm-none-eabi-gcc. docs/motes.md has the table.
"""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgpack
import numpy as np
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const as arm

import aggsim

COMPILER = "arm-none-eabi-gcc"
FLAGS = [
    *("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Os", "-ffreestanding", "-nostdlib"),
    *("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
    "-Wl,-Ttext=0x1000,-Tbss=0x20000000,-e,0",
]
# The two functions that a node needs, at their slowest. With -nostdlib it can have no others.
LIBRARY = """#include <stddef.h>
void *memcpy(void *to, const void *from, size_t n)
{ while (n--) ((char *)to)[n] = ((const char *)from)[n]; return to; }
void *memset(void *to, int byte, size_t n) { while (n--) ((char *)to)[n] = (char)byte; return to; }
"""
RAM, SIZE, RETURN = 0x2000_0000, 0x10_0000, 0x100
BUFFER, TO, STACK = RAM + SIZE // 2, RAM + SIZE - 4, RAM + SIZE - 8

PYG = {"hidden_channels": 16, "num_layers": 2}
MODELS = {
    "filter": {"kind": "filter"},
    "edge-varying": {"kind": "edge-varying"},
    "recurrent": {"kind": "recurrent"},
    **{n: {"module": f"torch_geometric.nn:{n}", **PYG} for n in ("GCN", "GraphSAGE", "GAT", "GIN")},
}


class Mote:
    """One node's folder, compiled and loaded into an emulator that counts its instructions."""

    def __init__(self, folder: Path) -> None:
        (folder / "library.inc").write_text(LIBRARY)
        sources = "runtime.c", "model.c", "-xc", "library.inc"
        subprocess.run([COMPILER, *FLAGS, "-o", "node.elf", *sources], cwd=folder, check=True)
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
        self.cpu.mem_map(0, SIZE)
        self.cpu.mem_map(RAM, SIZE)
        self.flash = self.variables = self.instructions = 0
        with (folder / "node.elf").open("rb") as file:
            elf = ELFFile(file)
            symbols = elf.get_section_by_name(".symtab").iter_symbols()
            self.addresses = {symbol.name: symbol["st_value"] for symbol in symbols}
            for section in (s for s in elf.iter_sections() if s["sh_flags"] & 2):  # in memory
                is_stored = section["sh_type"] != "SHT_NOBITS"
                self.flash += section["sh_size"] * is_stored
                self.variables += section["sh_size"] * (section["sh_flags"] & 1)  # writable
                self.cpu.mem_write(section["sh_addr"], section.data())
        self.cpu.mem_write(STACK - 4096, b"\xa5" * 4096)
        self.call("reset")

    def count_from_now_on(self) -> None:
        def count(*where: object) -> None:
            self.instructions += 1

        self.cpu.hook_add(unicorn.UC_HOOK_CODE, count)
        self.cpu.ctl_flush_tb()  # code that has run already was translated without the hook

    @property
    def stack(self) -> int:
        """The most that it has used."""
        return len(self.cpu.mem_read(STACK - 4096, 4096).lstrip(b"\xa5"))

    def call(self, name: str, *arguments: int) -> int:
        registers = arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1, arm.UC_ARM_REG_R2
        for register, argument in zip(registers, arguments, strict=False):
            self.cpu.reg_write(register, argument)
        self.cpu.reg_write(arm.UC_ARM_REG_SP, STACK)
        self.cpu.reg_write(arm.UC_ARM_REG_LR, RETURN | 1)
        self.cpu.emu_start(self.addresses[f"aggsim_{name}"], RETURN)
        return self.cpu.reg_read(arm.UC_ARM_REG_R0)

    def infer(self, reading: list[float], messages: list[tuple[int, bytes]], outputs: int) -> bytes:
        """Each message comes in its own round, and those of the readout after the last."""
        self.cpu.mem_write(BUFFER, np.array(reading, "<f4").tobytes())
        self.call("begin", BUFFER)
        tags = [msgpack.unpackb(payload)[0] for _, payload in messages]
        turns = sorted({tag for tag in tags if type(tag) is int})
        going_on = True
        while going_on:
            while self.call("outgoing", BUFFER, TO):
                pass
            due = [turns.pop(0)] if turns else [tag for tag in tags if type(tag) is str]
            for n, (sender, payload) in enumerate(messages):
                if tags[n] in due:
                    self.cpu.mem_write(BUFFER, payload)
                    self.call("receive", sender, BUFFER, len(payload))
                    tags[n] = None
            going_on = self.call("advance")
        return bytes(self.cpu.mem_read(self.call("output"), 4 * outputs))


class Figures(NamedTuple):
    neighbors: int
    flash: int
    variables: int
    stack: int
    instructions: int
    error: float


def measure(folder: Path) -> Figures:
    """The error is on the lossy test vectors. The instructions are for a tick with no loss."""
    briefing = json.loads((folder / "briefing.json").read_text())
    numbers = {n["label"]: n["number"] for n in briefing["neighbors"]}
    mote, error = Mote(folder), 0.0
    *vectors, last = json.loads((folder / "vectors.json").read_text())["inferences"]
    for vector in vectors:
        messages = [(numbers[m["from"]], bytes.fromhex(m["payload"])) for m in vector["received"]]
        output = mote.infer(vector["reading"], messages, len(vector["output"]))
        error = max(error, np.abs(np.frombuffer(output, "<f4") - vector["output"]).max())
    payloads = [bytes.fromhex(message["payload"]) for message in last["received"]]
    by_tag = {msgpack.unpackb(payload)[0]: payload for payload in payloads}
    messages = [
        (sender, payload)
        for tag, payload in by_tag.items()
        for sender in ([*numbers.values()] if type(tag) is int else [*numbers.values()][:1])
    ]
    mote.count_from_now_on()
    mote.infer(last["reading"], messages, len(last["output"]))
    return Figures(len(numbers), mote.flash, mote.variables, mote.stack, mote.instructions, error)


def busiest(scenario: str, changes: dict[str, object], scratch: Path) -> Path:
    """The folder of the sink, or else of the node with the most neighbors."""
    run = aggsim.run(scenario, changes | {"task.test": 6}, engine="auto")
    nodes, graph = aggsim.export(run, scratch, c=True), run.graph
    label = max(graph, key=graph.degree) if run.summary.everywhere else run.summary.selected[0]
    number = [*graph].index(label)
    return next(f for f in nodes.glob("node-*") if f.name.split("-")[1] == str(number))


def main() -> None:
    cases = {"`field`": ("field", {}), "The sink of `sbm-multinode`": ("sbm-multinode", {})}
    brief = {"training.epochs": 2}
    cases |= {f"`field`, {n}": ("field", brief | {"model": model}) for n, model in MODELS.items()}
    print("| Node | Neighbors | Flash | RAM, with its stack | Instructions | Error |")
    print("|---|---|---|---|---|---|")
    for name, (scenario, changes) in cases.items():
        with TemporaryDirectory() as scratch:
            f = measure(busiest(scenario, changes, Path(scratch, "nodes")))
        cells = f.neighbors, f.flash, f.variables + f.stack, f.instructions
        print(f"| {name} | {' | '.join(f'{n:,}' for n in cells)} | {f.error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
