"""Under Debian's Slurm, with controller and node on loopback."""

from harness import until
from recipes import RecipeTest, recipe

SLURM_CONF = """
ClusterName=tests
SlurmctldHost=vm(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld/slurmctld.pid
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
NodeName=vm NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=vm Default=YES
"""


class Slurm(RecipeTest):
    def setUp(self):
        super().setUp()
        self.node.once("slurm", self.start_slurm)

    def start_slurm(self):
        # Slurm resolves no name on a machine whose only address is 127.0.0.1.
        self.vm.run("ip address add 127.0.0.2/8 dev lo")
        self.vm.run(recipe("slurm.sudoers"))
        self.vm.write("/etc/slurm/slurm.conf", SLURM_CONF + recipe("TaskProlog="))
        self.vm.run("systemctl start munge; systemctl start slurmctld slurmd")
        self.wait_until_idle()

    def wait_until_idle(self):
        until("the node is idle", lambda: self.vm.run("sinfo -ho %t", status=None).out == "idle\n")

    def queue(self, script=None, launch=None):
        directory = self.new_directory(launch)
        self.vm.write(f"{directory}/job.sh", script or recipe("#SBATCH"))
        submit = f"cd {directory}; sbatch --parsable --output out --error err job.sh"
        return self.vm.run(submit, "owner").out.strip(), f"{directory}/out"

    def start(self, script=None):
        job = self.started(*self.queue(script))
        self.assertRegex(job.cgroup, f"/job_{job.id}/step_.*/user/task_0/jobpen-r")
        return job

    def assertNothingIsLeft(self):
        super().assertNothingIsLeft()
        self.wait_until_idle()
        self.assertEqual(self.vm.glob("/sys/fs/cgroup/system.slice/*slurmstepd.scope/job_*"), [])

    def test_a_cancelled_or_warned_job_saves_its_work(self):
        for options in ("", "--batch --signal USR1"):
            job = self.start()
            self.vm.run(f"scancel {options} {job.id}", "owner")
            self.assertNothingIsLeft()
            self.assertSaved(job, "TERM")

    def test_suspension_and_a_hard_kill(self):
        job = self.start("#!/bin/sh\nexec jobpen run -- unruly ignore-term marker 600\n")
        for command, frozen in (("suspend", 1), ("resume", 0)):
            self.vm.run(["scontrol", command, job.id])
            until(f"frozen is {frozen}", lambda: job.counter("cgroup.events", "frozen") == frozen)
        self.vm.run(["scancel", "--full", "--signal=KILL", job.id], "owner")
        self.assertNothingIsLeft()

    def test_a_killed_step_leaves_nothing_while_its_job_goes_on(self):
        step = "srun jobpen run --grace 10m -- unruly ignore-term marker 600"
        job = self.start(f"#!/bin/sh\n{step}\nexec tail -f /dev/null\n")
        self.vm.run(["scancel", "--signal=KILL", f"{job.id}.0"], "owner")
        RecipeTest.assertNothingIsLeft(self)
        self.assertEqual(self.vm.run(f"squeue -hj {job.id} -o %T").out, "RUNNING\n")
        self.vm.run(["scancel", job.id], "owner")
        self.assertNothingIsLeft()

    def test_the_exit_status_reaches_the_scheduler(self):
        id, _ = self.queue(launch="setsid -f sleep 300; exit 7")
        show = ["scontrol", "show", "job", id]
        until("the job has failed with 7", lambda: "ExitCode=7:0" in self.vm.run(show).out)
        self.assertNothingIsLeft()

    def test_only_a_tasks_own_cgroup_is_delegated(self):
        helper = "sudo -n /usr/libexec/jobpen/slurm-delegate"
        self.assertIn("not in the cgroup of a Slurm task", self.vm.run(helper, "owner", 1).err)
        job = self.start()
        task = job.cgroup.rsplit("/", 1)[0]
        owned = self.vm.run(f"find {task}/../../.. -user owner -not -path '*/jobpen-*' -printf '%f '")
        self.assertCountEqual(owned.out.split(), ["task_0", "cgroup.procs", "cgroup.threads"])
        self.vm.run(["scancel", job.id], "owner")
        self.assertNothingIsLeft()
