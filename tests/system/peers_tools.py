"""What the benchmarks beside the peers share. Everything here runs in the guest."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# The seconds that every launcher is told to allow between its signal and SIGKILL.
GRACE = 20
SLOTS = 8
# HTCondor runs no job for root.
AS_OWNER = "setpriv --reuid owner --regid owner --init-groups"


def shell(script: str, directory: Path | None = None) -> str:
    result = subprocess.run(script, shell=True, cwd=directory, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"`{script}` gave {result.returncode}: {result.stdout}{result.stderr}")
    return result.stdout


def text(path: Path | str) -> str:
    """Empty if there is no such file or process."""
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def within(seconds: float, condition: Callable[[], object], every: float = 0.5) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(every)
    return True


def until(what: str, condition: Callable[[], object], every: float = 0.5) -> None:
    if not within(300, condition, every):
        raise RuntimeError(f"waited in vain until {what}")


def new_directory() -> Path:
    directory = Path(tempfile.mkdtemp(dir="/home/owner"))
    shutil.chown(directory, "owner")
    return directory


def write_submit_file(directory: Path, executable: str, lines: str = "queue") -> None:
    (directory / "job.sub").write_text(
        f"executable = {executable}\nshould_transfer_files = no\nrequest_memory = 16\n"
        f"log = log\nkeep_claim_idle = 600\n{lines}\n"
    )


def processes(phrase: str) -> list[int]:
    """Those whose command line holds `phrase`."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if phrase in text(f"/proc/{pid}/cmdline").replace("\0", " ")]
