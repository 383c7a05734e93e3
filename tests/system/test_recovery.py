"""The agent or a keeper is killed while jobs are in their scopes."""

import signal

from harness import MIB, SLICE, SystemTest, checkpointer, until

# What systemd is left with when a keeper dies just after its scope was asked for.
SCOPE_OF_A_ZOMBIE = """
import os, subprocess, sys
pid = os.fork() or os._exit(0)
os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
call = "busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1"
call += " org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv))"
call += f" {sys.argv[1]} fail 2 Slice s jobpen.slice PIDs au 1 {pid} 0"
subprocess.run(call.split(), check=True)
subprocess.run(["systemctl", "start", sys.argv[1]], check=True)
"""


class Recovery(SystemTest):
    def test_deadlines_fire_and_statuses_are_kept_while_the_agent_is_down(self):
        gate = self.scratch()
        script = f"echo ready; until [ -e {gate} ]; do sleep 0.5; done; exit 7"
        exits = self.submit("", ["sh", "-c", script]).said("ready")
        timed = self.submit("--time-limit 8s --signal USR1", checkpointer(0)).said("ready")
        self.take_agent_down()
        self.assertEqual(timed.output(), ["ready"], "the agent went before the limit")
        self.vm.write(gate, "")
        until("both have ended", lambda: not exits.pids() and not timed.pids())
        self.assertEqual(self.agent_pid(), 0)

        self.assertSaved(timed, "USR1")
        self.assertFields(timed.wait(), outcome="timed-out", exit_status=124)
        self.assertFields(exits.wait(), outcome="exited", exit_code=7)

    def test_each_job_runs_once_however_often_the_agent_is_killed(self):
        log, jobs = self.scratch(), []
        for batch in range(1, 4):
            agent = self.agent_pid()
            for _ in range(batch):
                jobs.append(self.submit("", ["sh", "-c", f"echo $JOBPEN_JOB_ID >>{log}"]))
            # The last job is stored, and systemd is still making its scope.
            self.vm.kill(agent, signal.SIGKILL)
            until("systemd restarts the agent", lambda: self.agent_pid() not in (0, agent))
        self.vm.run(["jobpen", "wait", *(job.id for job in jobs)], "owner")
        self.assertCountEqual(self.vm.read(log).split(), [job.id for job in jobs])

    def leave_empty_scope(self, unit):
        self.vm.run(["python3", "-c", SCOPE_OF_A_ZOMBIE, unit])
        self.assertEqual(self.systemctl(f"is-active {unit}"), "active")
        self.assertIn("populated 0", self.vm.read(f"{SLICE}/{unit}/cgroup.events"))

    def test_a_scope_whose_keeper_never_arrived_is_stopped(self):
        def await_only_scope(job):
            until("the empty scope is gone", lambda: len(self.vm.glob(f"{SLICE}/*.scope")) == 1)
            self.assertEqual((job.show()["phase"], job.output()), ("running", ["ready"]))

        bystander = self.submit("", checkpointer(0)).said("ready")
        self.leave_empty_scope("jobpen-r999999.scope")
        self.systemctl("restart jobpen")
        await_only_scope(bystander)
        # With no restart, and under the name that the next job wants.
        self.leave_empty_scope(f"jobpen-{int(bystander.id) + 1}.scope")
        self.assertFields(self.submit("", "true").wait(), exit_code=0)
        await_only_scope(bystander)

    def check_keeper_is_replaced(self, job):
        old, pids = job.show()["keeper_pid"], job.pids()
        self.vm.kill(old, signal.SIGKILL)

        def replacement():
            keepers = self.vm.read(f"{job.cgroup}/../keeper/cgroup.procs") or ""
            return set(keepers.split()) - {str(old)}

        [new] = until("another keeper is in the scope", replacement)
        until("the record names it", lambda: job.show()["keeper_pid"] == int(new))
        self.assertEqual((job.pids(), job.file("memory.max")), (pids, str(64 * MIB)))
        self.assertEqual(job.counter("cgroup.events", "frozen"), 1)

    def test_a_killed_keeper_is_replaced(self):
        job = self.submit("--memory 64M --signal USR1", checkpointer(1)).said("ready")
        job.do("suspend")
        self.check_keeper_is_replaced(job)
        # A new agent is not the parent of this keeper.
        self.systemctl("restart jobpen")
        self.check_keeper_is_replaced(job)
        self.systemctl(f"stop {job.unit}")
        self.assertSaved(job, "USR1")
        self.assertFields(job.wait(), phase="finished", stop__signals=["SIGUSR1"])
