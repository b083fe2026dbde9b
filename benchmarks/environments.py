"""The peers' Python environments, each installed on first use from its pinned requirements."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal

PEERS = Path(__file__).parent / "peers"
CACHE = Path(__file__).parent.parent / ".bench"

Environment = Literal["boosting", "fastapi", "libraries", "mlserver"]


def programs_of(environment: Environment) -> Path:
    """The environment's folder of programs. A change to its requirements installs it afresh."""
    requirements, folder = PEERS / f"{environment}.txt", CACHE / "environments" / environment
    installed = folder / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing the {environment} environment", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", "-r", requirements], check=True, stdout=sys.stderr)
        installed.write_text(requirements.read_text())
    return folder / "bin"


def ask_libraries(task: str, environment: Environment = "libraries", **arguments: Any) -> Any:
    """Runs a function of `peers/libraries.py` or `peers/boosting.py` in its environment, and gives its result."""
    command: list[Path | str] = [programs_of(environment) / "python", PEERS / f"{environment}.py", task]
    done = subprocess.run(
        command, input=json.dumps(arguments, default=str), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout)
