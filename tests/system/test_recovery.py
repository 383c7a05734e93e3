"""The agent or a keeper is killed while jobs are in their scopes."""

import signal

from harness import MIB, SystemTest, checkpointer, until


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
