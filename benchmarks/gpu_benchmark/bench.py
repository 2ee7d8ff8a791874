"""What all rows share: the machine, the programs, and how a training is started."""

import importlib.util
import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from workloads import Workload

from .processes import Scope, json_lines
from .report import Result
from .runner import NotRunError, Shared
from .sizes import FULL, REHEARSED, Sizes

T = TypeVar("T")

# Dense bf16 TFLOP/s and the memory's TB/s, from NVIDIA's data sheets. The first name that matches counts.
PEAKS = {
    "H100 PCIe": (756, 2.0),
    "H100 NVL": (835, 3.9),
    "H200 NVL": (835, 4.8),
    "GH200": (989, 4.0),
    "H100": (989, 3.35),
    "H200": (989, 4.8),
    "A100-SXM4-80GB": (312, 2.039),
    "A100 80GB": (312, 1.935),
    "A100": (312, 1.555),
}

# NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
NCCL_ON_ONE_GPU = (
    'NCCL_HOSTID="rank$OMPI_COMM_WORLD_RANK" NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_NET=Socket '
    'NCCL_SOCKET_IFNAME=lo exec "$@" --collectives nccl'
)

# The CPU's runs leave most cores to the processes that feed the GPU.
CPU_OPTIONS = ("--device=cpu", f"--threads={max(1, len(os.sched_getaffinity(0)) // 4)}")


def environment_prepare() -> None:
    """Finds the NVIDIA libraries that pip installed, and keeps all traffic inside the host."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else None
    folders = [str(folder) for root in roots or [] for folder in sorted(Path(root).glob("*/lib"))]
    os.environ.setdefault("MINX_CUDA_LIBRARIES", ":".join(folders))
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    os.environ.setdefault("OMPI_MCA_oob_tcp_if_include", "lo")
    os.environ.setdefault("OMPI_MCA_pml", "ob1")
    os.environ.setdefault("OMPI_MCA_btl", "self,vader")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.pop("MINX_API_KEY", None)


@dataclass
class Run:
    summary: dict[str, Any]
    folder: Path

    def __post_init__(self) -> None:
        self.steps = json_lines(self.folder / "metrics.jsonl")

    def column(self, key: str) -> list[Any]:
        return [step[key] for step in self.steps]

    def has_bits_of(self, other: "Run") -> bool:
        same = all(self.column(key) == other.column(key) for key in ("fingerprint", "loss", "grad_norm"))
        return same and bool(self.steps)

    def loss_errors(self, other: "Run") -> list[float]:
        return [abs(a / b - 1) for a, b in zip(self.column("loss"), other.column("loss"), strict=True)]

    @property
    def collectives(self) -> str | None:
        hardware = self.summary["hardware"]
        return hardware.get("collectives") if hardware["ranks"] > 1 else None

    @property
    def through(self) -> str:
        return f", through {self.collectives}" if self.collectives else ""


@dataclass
class Bench:
    programs: Path
    folder: Path
    text: Path
    rehearsal: str | None  # its device
    hardware: dict[str, Any] = field(default_factory=dict)
    gpus: int = 1
    rates: dict[str, float] = field(default_factory=dict)  # FLOP/s, and the memory's bytes/s

    @property
    def device(self) -> str:
        return self.rehearsal or "cuda"

    @property
    def sizes(self) -> Sizes:
        return REHEARSED if self.rehearsal else FULL

    @property
    def numerics(self) -> str:
        """The device's default."""
        return "fast" if self.device == "cuda" else "exact"

    def needs_gpu(self) -> None:
        if self.device != "cuda":
            raise NotRunError("needs a GPU")

    def all_ranks(self) -> int:
        """As many of several GPUs as divide the models' heads and batches."""
        if self.device != "cuda" or self.gpus < 2:
            raise NotRunError("needs several GPUs")
        return 2 if self.rehearsal else max(ranks for ranks in (2, 4, 8) if ranks <= self.gpus)

    def share(self, name: str, work: Callable[[Scope], T]) -> Shared[T]:
        return Shared(self.folder / name, work, seconds=120)

    def command(self, program: str, *arguments: object, ranks: int = 1, forces_nccl: bool = False) -> list[object]:
        """On the device under test, unless the arguments name one."""
        device = [] if CPU_OPTIONS[0] in arguments else [f"--device={self.device}"]
        command = [self.programs / program, *arguments, *device, "--json"]
        if ranks == 1:
            return command
        bundled = self.programs / "mpirun"
        mpirun = [bundled if bundled.exists() else "mpirun", "--allow-run-as-root", "--oversubscribe"]
        wrapper = ["sh", "-c", NCCL_ON_ONE_GPU, "sh"] if forces_nccl else []
        return [*mpirun, "--bind-to", "none", "-n", ranks, *wrapper, *command, "--share-gpu", "--timeout=40"]

    def recipe_write(self, scope: Scope, workload: Workload, numerics: str) -> tuple[Path, Path]:
        """Gives its path, and that of the run."""
        recipe, output = scope.path("recipe"), scope.path("run")
        recipe.write_text(json.dumps(workload.recipe(self.text, output) | {"numerics": numerics}, ensure_ascii=False))
        return recipe, output

    def train(
        self, scope: Scope, workload: Workload, numerics: str, *options: str, ranks: int = 1, forces_nccl: bool = False
    ) -> Run:
        recipe, output = self.recipe_write(scope, workload, numerics)
        run = Run(scope.ask(self.command("minx-train", recipe, *options, ranks=ranks, forces_nccl=forces_nccl)), output)
        if run.collectives == "mpi" and self.gpus >= ranks:
            raise RuntimeError("each rank has a GPU, but they did not use NCCL")
        return run

    def gpus_count(self, scope: Scope) -> int:
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            return len(visible.split(","))
        if self.rehearsal or not shutil.which("nvidia-smi"):
            return 1
        return sum(line.startswith("GPU ") for line in scope.call(["nvidia-smi", "-L"]).lines())

    def machine_find(self, scope: Scope) -> Result:
        """It opens the device and launches nothing, so a broken kernel cannot hide what the machine is."""
        command = self.command("minx-audit", "roofline", "--numerics=exact", "--skip=1000000")
        self.hardware = hardware = scope.ask(command)["hardware"]
        host = f"{len(os.sched_getaffinity(0))} cores of {hardware['processor']}"
        if "gpu" not in hardware:
            return Result(host, data=hardware)
        if peaks := next((peaks for card, peaks in PEAKS.items() if card in hardware["gpu"]), None):
            self.rates |= {"peak": peaks[0] * 1e12, "bandwidth": peaks[1] * 1e12}
        self.gpus = self.gpus_count(scope)
        return Result(f"{self.gpus} x {hardware['gpu']}, with {hardware['libraries']}; {host}", data=hardware)
