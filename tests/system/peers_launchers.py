"""Runs in the guest: each launcher's own way to start, stop and suspend ./job.sh."""

import os
import re
import signal
import subprocess

from peers_tools import AS_OWNER, GRACE, new_directory, shell, text, until, write_submit_file


class Launcher:
    """One job. By default its client stays in the foreground, and takes SIGTERM as a stop."""

    title: str
    start_command: str
    client_stays = True

    def __init__(self, script: str) -> None:
        self.directory = new_directory()
        self.name = self.directory.name
        job = self.directory / "job.sh"
        job.write_text(script)
        job.chmod(0o755)
        self.prepare()
        with open(self.directory / "client", "w") as output:
            self.client = subprocess.Popen(
                f"exec {self.start_command.format(name=self.name)}",
                shell=True,
                cwd=self.directory,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        if not self.client_stays and self.client.wait():
            raise RuntimeError(self.read("client"))

    def prepare(self) -> None:
        pass

    def read(self, name: str) -> str:
        return text(self.directory / name)

    def stop(self) -> None:
        self.client.terminate()

    def suspend(self) -> None:
        raise NotImplementedError

    def resume(self) -> None:
        raise NotImplementedError

    def report(self) -> str:
        """Waits until the launcher counts the job as ended. All that it tells the user."""
        self.client.wait(300)
        return self.read("client")


class Jobpen(Launcher):
    title = "`jobpen run`"
    start_command = f"jobpen run --name {{name}} --grace {GRACE} -- ./job.sh"

    def suspend(self) -> None:
        shell(f"jobpen suspend {self.name}")

    def resume(self) -> None:
        shell(f"jobpen continue {self.name}")


class Timeout(Launcher):
    """It has no suspension of its own, so its process group is stopped, as a shell would."""

    title = "`timeout`"
    start_command = f"timeout --verbose --kill-after {GRACE} 600 ./job.sh"

    def suspend(self) -> None:
        os.killpg(self.client.pid, signal.SIGSTOP)

    def resume(self) -> None:
        os.killpg(self.client.pid, signal.SIGCONT)


class Service(Launcher):
    """A service, as a scope has no main process whose end could stop the rest."""

    title = "`systemd-run`"
    start_command = (
        f"systemd-run --wait --same-dir --unit {{name}} -p TimeoutStopSec={GRACE} ./job.sh"
    )

    def stop(self) -> None:
        shell(f"systemctl stop --no-block {self.name}")

    def suspend(self) -> None:
        shell(f"systemctl freeze {self.name}")

    def resume(self) -> None:
        shell(f"systemctl thaw {self.name}")

    def report(self) -> str:
        return super().report() + shell(f"journalctl --sync; journalctl -o cat -u {self.name}")


class Condor(Launcher):
    title = "HTCondor"
    start_command = f"{AS_OWNER} condor_submit -terse job.sub"
    client_stays = False

    def prepare(self) -> None:
        lines = "output = out\nerror = err\nwant_graceful_removal = true\nqueue"
        write_submit_file(self.directory, "job.sh", lines)

    def tell(self, command: str) -> None:
        shell(f"{command} {self.read('client').split()[0]}")

    def stop(self) -> None:
        self.tell("condor_rm")

    def suspend(self) -> None:
        self.tell("condor_suspend")

    def resume(self) -> None:
        self.tell("condor_continue")

    def report(self) -> str:
        until("the job ends", lambda: re.search("Job terminated|was aborted", self.read("log")))
        return self.read("log") + self.read("err")


class Srun(Launcher):
    title = "`srun`"
    start_command = f"{AS_OWNER} srun --job-name {{name}} ./job.sh"

    def id(self) -> str:
        return shell(f"squeue --noheader --states all --name {self.name} --format %i").strip()

    def stop(self) -> None:
        shell(f"scancel --name {self.name}")

    def suspend(self) -> None:
        shell(f"scontrol suspend {self.id()}")

    def resume(self) -> None:
        shell(f"scontrol resume {self.id()}")

    def report(self) -> str:
        until("the job ends", lambda: not shell(f"squeue --noheader --name {self.name}"), 2)
        return super().report() + shell(f"scontrol show job {self.id()}") + self.read("out")


class Sbatch(Srun):
    title = "`sbatch`"
    start_command = f"{AS_OWNER} sbatch --job-name {{name}} --output out job.sh"
    client_stays = False


LAUNCHERS = [Jobpen, Timeout, Service, Condor, Srun, Sbatch]
