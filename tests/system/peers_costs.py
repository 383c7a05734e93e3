"""Runs in the guest: `peers_costs.py launch|submit|memory`.

Whatever is compared runs in turns, so that a host that speeds up or slows down moves all of it.
"""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable

from peers_tools import (
    AS_OWNER,
    SLOTS,
    new_directory,
    processes,
    shell,
    text,
    until,
    within,
    write_submit_file,
)


def spawn(command: str) -> str:
    """Runs a program with neither a shell nor a copy of this process to be timed with it."""
    argv, (reader, writer) = command.split(), os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, writer, 1)]
    pid = os.posix_spawnp(argv[0], argv, os.environ, file_actions=actions)
    os.close(writer)
    if status := os.waitpid(pid, 0)[1]:
        raise RuntimeError(f"`{command}` gave {os.waitstatus_to_exitcode(status)}")
    output = os.read(reader, 4096)
    os.close(reader)
    return output.decode()


def settle() -> None:
    """Waits out what the last command left for daemons to do, so that the next does not pay."""

    def is_quiet() -> bool:
        return not within(0.1, lambda: text("/proc/loadavg").split()[3][:2] != "1/", 0.02)

    within(5, is_quiet, 0.05)


def medians(rounds: int, works: dict[str, Callable[[], object]]) -> dict[str, float]:
    """In milliseconds. A first round fills caches and claims a slot, and does not count."""
    samples: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(1 + rounds):
        for name, work in works.items():
            settle()
            start = time.monotonic()
            work()
            samples[name].append((time.monotonic() - start) * 1e3)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def verdict(ratio: float, bound: float | None) -> str:
    if bound is None:
        return ""
    return f"at most {bound:g}x: {'met' if ratio <= bound else 'MISSED'}"


def compare(
    what: str, ours: float, unit: str, peer: str, theirs: float, bound: float | None = None
) -> None:
    ratio = ours / theirs
    beside = f"{ratio:.2f}x {peer} ({theirs:.0f} {unit})"
    print(f"  {what:<46}{ours:>7.0f} {unit}  {beside:<54}{verdict(ratio, bound)}".rstrip())


def launch() -> None:
    pairs = [
        ("nested", "systemd-run --scope", 0.5),
        ("scope", "systemd-run --scope -p Delegate=yes", 1.0),
    ]
    commands = {}
    for placement, peer, _ in pairs:
        commands[placement] = f"jobpen run --placement {placement} -- /bin/true"
        commands[peer] = f"{peer} --quiet /bin/true"
    times = medians(61, {name: lambda c=command: spawn(c) for name, command in commands.items()})
    for placement, peer, bound in pairs:
        compare(f"run -- /bin/true, {placement}", times[placement], "ms", peer, times[peer], bound)


def submit() -> None:
    directory = new_directory()
    os.chdir(directory)
    write_submit_file(directory, "/bin/true")
    log, ids = directory / "log", []

    def jobpen() -> None:
        ids.append(spawn("jobpen submit -- /bin/true").strip())
        spawn(f"jobpen wait {ids[-1]}")

    def condor() -> None:
        log.unlink(missing_ok=True)
        spawn("condor_submit -terse job.sub")
        until("HTCondor's job ends", lambda: "(return value 0)" in text(log), 0.02)

    works = {"jobpen": jobpen, "HTCondor": condor, "srun": lambda: spawn("srun -Q /bin/true")}
    times = medians(5, works)
    if ".scope/" not in json.loads(shell(f"jobpen show --json {ids[-1]}"))["cgroup"]:
        raise RuntimeError("the agent's job was not in a scope")
    ours = times.pop("jobpen")
    faster, slower = sorted(times, key=times.__getitem__)
    compare("submit to finished, in a scope", ours, "ms", faster, times[faster], 0.7)
    compare("the same", ours, "ms", slower, times[slower])


def mean_kb(pids: list[int], field: str) -> float:
    if len(pids) != SLOTS:
        raise RuntimeError(f"found {len(pids)} processes that watch {SLOTS} jobs")
    rollups = (text(f"/proc/{pid}/smaps_rollup") for pid in pids)
    return statistics.mean(int(re.findall(rf"^{field}: +(\d+)", r, re.M)[0]) for r in rollups)


def memory() -> None:
    directory = new_directory()
    write_submit_file(directory, "/bin/sleep", f"arguments = 901\nqueue {SLOTS}")

    def as_owner(command: str) -> str:
        return shell(f"{AS_OWNER} {command}", directory).strip()

    as_owner("condor_submit job.sub")
    ids = [as_owner("jobpen submit -- /bin/sleep 901") for _ in range(SLOTS)]
    as_owner(f"sbatch --array 1-{SLOTS} --wrap 'exec /bin/sleep 901'")
    until("all jobs run", lambda: len(processes("sleep 901")) == 3 * SLOTS, 2)
    settle()
    records = json.loads(shell("jobpen list --json"))
    keepers = [record["keeper_pid"] for record in records if record["id"] in ids]
    peers = {"condor_starter": processes("condor_starter"), "slurmstepd": processes(".batch]")}
    for field in ("Pss", "Pss_Anon"):
        what, ours = f"a keeper's memory ({field}), {SLOTS} jobs", mean_kb(keepers, field)
        for peer, pids in peers.items():
            compare(what, ours, "kB", peer, mean_kb(pids, field))
    for command in (f"jobpen kill {' '.join(ids)}", "condor_rm owner", "scancel --user owner"):
        as_owner(command)
    until("all jobs end", lambda: not processes("sleep 901"), 2)


if __name__ == "__main__":
    {"launch": launch, "submit": submit, "memory": memory}[sys.argv[1]]()
