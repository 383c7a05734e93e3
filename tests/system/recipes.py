"""What the tests of docs/schedulers.md share."""

from harness import ROOT, Job, SystemTest, checkpointer, until


def recipe(phrase: str) -> str:
    """The one block of code in the manual that holds `phrase`."""
    blocks = (ROOT / "docs/schedulers.md").read_text().split("```")[1::2]
    [block] = [block for block in blocks if phrase in block]
    return block.split("\n", 1)[1]


class RecipeTest(SystemTest):
    def new_directory(self, launch: str | None = None) -> str:
        """Holds launch.sh: by default a shell that dies of any signal, over a program that saves."""
        directory = self.scratch()
        self.vm.run(["mkdir", directory], "owner")
        script = f"#!/bin/sh\n{launch or checkpointer(3)}\nexit\n"
        self.vm.write(f"{directory}/launch.sh", script, 0o755)
        return directory

    def started(self, id: str, output: str) -> Job:
        job = Job(self.vm, id, "owner", output).said("ready")
        [job.cgroup] = self.our_cgroups()
        return job

    def our_cgroups(self) -> list[str]:
        of_jobs = "-name 'jobpen-*' -not -name jobpen-watcher.service"
        return self.vm.run(f"find /sys/fs/cgroup {of_jobs} -prune || :").out.split()

    def assertNothingIsLeft(self) -> None:
        search = ["pgrep", "--uid=owner", "-x", "unruly|launch.sh|jobpen.*|rank|sleep"]
        until("no process is left", lambda: self.vm.run(search, status=None).status == 1)
        until("no cgroup is left", lambda: not self.our_cgroups())
