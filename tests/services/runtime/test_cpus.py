import os
import subprocess
import sys

import pytest

from app.services.runtime.cpus import cgroup_quotas

V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/pod/app", {"pod/app/cpu.max": "max 100000\n", "pod/cpu.max": "50000 100000\n"}, [1]),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/", V1 | {"cpu/cpu.cfs_quota_us": "400000\n"}, [4]),
        ("2:cpu,cpuacct:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_quotas_are_read_from_either_version_of_cgroups(tmp_path, membership, files, quotas):
    in_place = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (in_place | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(tmp_path)) == quotas


def test_a_process_pinned_to_one_cpu_has_one():
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    script = f"{pin}; from app.services.runtime.cpus import available_cpus; print(available_cpus())"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"1\n"
