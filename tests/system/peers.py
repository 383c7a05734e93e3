"""Benchmarks: jobpen beside systemd-run, timeout, HTCondor and Slurm, none of which uses jobpen.

This side sets the guest up. peers_costs.py and peers_stops.py measure in there, as the serial
port would add more than some of the times.
"""

from harness import HERE, SystemTest
from peers_tools import GRACE, SLOTS
from scheduler_slurm import SLURM_CONF

DIRECTORY = "/usr/local/lib/peers"
PATIENCE = 1800
# A submission wakes the daemons at once, and with `keep_claim_idle` only a slot's first job waits
# for the negotiator. Shorter periodic work would just take the emulated processor from the job.
CONDOR_SETTINGS = f"""\
use FEATURE : StaticSlots
NUM_CPUS = {SLOTS}
NEGOTIATOR_INTERVAL = 20
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 0
SCHEDD_INTERVAL_TIMESLICE = 1
SCHEDD_INTERVAL = 60
UPDATE_INTERVAL = 300
STARTER_UPDATE_INTERVAL = 300
SHADOW_QUEUE_UPDATE_INTERVAL = 300
TIMEOUT_MULTIPLIER = 10
SEC_DEFAULT_AUTHENTICATION_TIMEOUT = 300
CONDOR_FSYNC = false
MachineMaxVacateTime = {GRACE}
"""
SLURM_SETTINGS = f"""\
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_min_interval=0,batch_sched_delay=0
KillWait={GRACE}
"""
SLURM_CGROUP_SETTINGS = "SignalChildrenProcesses=yes\n"


class Peers(SystemTest):
    def setUp(self):
        super().setUp()
        self.node.once("peers", self.upload_scripts)

    def upload_scripts(self):
        for script in HERE.glob("peers_*.py"):
            self.vm.upload(script, f"{DIRECTORY}/{script.name}")

    def start_schedulers(self):
        self.vm.write("/etc/condor/config.d/50-peers.conf", CONDOR_SETTINGS)
        cluster = SLURM_CONF.replace("CPUs=2", f"CPUs={SLOTS}")
        self.vm.write("/etc/slurm/slurm.conf", cluster + SLURM_SETTINGS)
        self.vm.write("/etc/slurm/cgroup.conf", SLURM_CGROUP_SETTINGS)
        # Slurm resolves no name on a machine whose only address is 127.0.0.1.
        self.vm.run("ip address add 127.0.0.2/8 dev lo")
        self.vm.run("systemctl start munge; systemctl start slurmctld slurmd condor")
        for status in ("sinfo -ht idle -o %N", "condor_status -schedd", "condor_status -startd"):
            self.vm.start(f"until {status} | grep -q .; do sleep 3; done").wait(timeout=PATIENCE)
        packages = "jobpen coreutils systemd condor slurmd"
        versions = self.vm.run(f"dpkg-query --show {packages}; echo Linux $(uname -r)").out
        slurm = SLURM_SETTINGS + SLURM_CGROUP_SETTINGS
        print(versions, CONDOR_SETTINGS, slurm, sep="\n", flush=True)

    def measure(self, command, user="root", schedulers=True, under=""):
        if schedulers:
            self.node.once("schedulers", self.start_schedulers)
        script = self.vm.start(f"{under} python3 {DIRECTORY}/{command}", user)
        print(script.wait(timeout=PATIENCE).out, end="", flush=True)

    def test_launch(self):
        self.measure("peers_costs.py launch", schedulers=False)

    def test_launch_at_fixed_addresses(self):
        # The emulator translates a program's code anew for each address at which it is loaded.
        self.measure("peers_costs.py launch", schedulers=False, under="setarch -R")

    def test_memory(self):
        self.measure("peers_costs.py memory")

    def test_stops(self):
        # A user's own systemd is what takes a process out of its job.
        self.vm.run("loginctl enable-linger root owner; systemctl start user@0 user@$(id -u owner)")
        self.addCleanup(self.vm.run, "loginctl disable-linger root owner")
        self.measure("peers_stops.py")

    def test_submit(self):
        self.measure("peers_costs.py submit", "owner")
