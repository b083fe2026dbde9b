"""How many CPUs this process may use. In a container, `os.cpu_count()` is the whole machine's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def available_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *cgroup_quotas()])


def cgroup_quotas(root: Path = Path("/")) -> Iterator[int]:
    """The quotas, in whole CPUs, of this process's control group and of those above it, in cgroup v2 or v1."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            paths = [root / "sys/fs/cgroup" / file.parent / folder / file.name for file in map(Path, files)]
            # With no quota the file is absent, or says "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join(path.read_text() for path in paths).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def limit_threads() -> None:
    """OpenBLAS and Arrow start a thread for each of the machine's CPUs, unless told otherwise before their import."""
    if any(cgroup_quotas()):
        os.environ.setdefault("OMP_NUM_THREADS", str(available_cpus()))
