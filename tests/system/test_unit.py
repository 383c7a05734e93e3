"""The agent as a systemd service, and its jobs as scopes."""

import json
import signal

from harness import CONFIGURATION_FILE, MIB, RESTARTED_UNITS, SLICE, SystemTest, checkpointer, until


class Scopes(SystemTest):
    def test_each_job_has_its_scope(self):
        jobs = [self.submit("--ladder USR1:4m,TERM:3m", checkpointer(0)) for _ in range(2)]
        for job in jobs:
            record = job.said("ready").show()
            self.assertFields(record, cgroup=job.cgroup, phase="running", owner="owner")
            keeper = self.vm.read(f"/proc/{record['keeper_pid']}/cgroup")
            self.assertEqual(keeper, f"0::/jobpen.slice/{job.unit}/keeper\n")
        tree = self.vm.run(["systemd-cgls", "--full", "/jobpen.slice"]).out
        for job in jobs:
            self.assertIn(job.unit, tree)

        expected = {
            "ActiveState": "active",
            "Slice": "jobpen.slice",
            "Delegate": "yes",
            "KillSignal": str(signal.SIGURG.value),
            "TasksMax": "infinity",
            "OOMPolicy": "continue",
            "CollectMode": "inactive-or-failed",
        }
        found = self.properties(jobs[0].unit, *expected, "Before", "After", "TimeoutStopUSec")
        self.assertFields(found, **expected)
        self.assertIn("jobpen.service", found["Before"].split())
        self.assertLessEqual({"remote-fs.target", "network.target"}, set(found["After"].split()))
        self.assertRegex(found["TimeoutStopUSec"], "^[78]min")

    def test_a_job_gets_nothing_from_the_unit(self):
        script = "cat /proc/self/oom_score_adj; id -Gn; ls /proc/$$/fd; env; cat /proc/self/status"
        job = self.submit("", ["sh", "-c", script])
        self.assertFields(job.wait(), outcome="exited", exit_code=0)
        lines = job.output()
        self.assertEqual(lines[:5], ["0", "owner project", "0", "1", "2"])
        self.assertIn("=", lines[5], "no further descriptor")
        self.assertNotRegex("\n".join(lines), "NOTIFY_SOCKET|LISTEN_|WATCHDOG_|INVOCATION_ID")
        for clean in ("SigBlk:\t" + "0" * 16, "SigIgn:\t" + "0" * 16, "NoNewPrivs:\t0"):
            self.assertIn(clean, lines)

    def test_stopping_a_scope_gives_the_job_its_signal_and_grace(self):
        # Longer than the guest's DefaultTimeoutStopSec.
        stopped = self.submit("--signal USR1", checkpointer(10))
        suspended = self.submit("--signal HUP", checkpointer(1))
        bystander = self.submit("", checkpointer(0))
        suspended.said("ready").do("suspend")
        stopped.said("ready")
        self.systemctl(f"stop {stopped.unit} {suspended.unit}")
        self.assertSaved(stopped, "USR1")
        self.assertSaved(suspended, "HUP")
        self.assertFields(stopped.wait(), outcome="vacated", stop__escalated=False)
        self.assertEqual(bystander.said("ready").output(), ["ready"])

    def test_reloading_systemd_neither_thaws_a_job_nor_drops_a_limit(self):
        name = "100%h\nKillMode=none \\"
        job = self.submit(f"--name '{name}' --memory 64M --pids 9 --cpus 0.5", checkpointer(0))
        job.said("ready").do("suspend")
        names = ("Description", "KillSignal", "Delegate", "Slice", "TimeoutStopUSec", "KillMode")
        before = self.properties(job.unit, *names)
        self.assertEqual(before["KillMode"], "control-group")

        self.systemctl("daemon-reload")
        self.systemctl(f"set-property --runtime {job.unit} CPUWeight=50")
        reexec = self.vm.start(["systemctl", "daemon-reexec"])
        meanwhile = [self.submit("", "true") for _ in range(3)]
        reexec.wait()

        self.assertEqual(self.properties(job.unit, *names), before)
        self.assertEqual(job.counter("cgroup.events", "frozen"), 1)
        limits = [job.file(name) for name in ("memory.max", "pids.max", "cpu.max")]
        self.assertEqual(limits, [str(64 * MIB), "9", "50000 100000"])
        for other in [*meanwhile, self.submit("", "true")]:
            self.assertFields(other.wait(), outcome="exited", exit_code=0)

    def test_run_stays_inside_a_service(self):
        inside = self.vm.run(["jobpen", "run", "cat", "/proc/self/cgroup"]).out
        self.assertRegex(inside, r"^0::/system.slice/guest.service/jobpen-r\d+")
        self.assertEqual(self.vm.glob("/sys/fs/cgroup/system.slice/guest.service/jobpen-*"), [])

    def test_run_works_without_the_private_socket(self):
        self.vm.run("mv /run/systemd/private /run/systemd/hidden")
        self.addCleanup(self.vm.run, "mv /run/systemd/hidden /run/systemd/private")
        record, _ = self.run_job("", "exit 3", 3)
        self.assertRegex(record["cgroup"], rf"^{SLICE}/jobpen-r\d+.*\.scope/job$")


class Service(SystemTest):
    def test_a_restart_disturbs_no_job(self):
        running = self.submit("--memory 64M --pids 20", checkpointer(0)).said("ready")
        suspended = self.submit("--cpus 1", checkpointer(0)).said("ready")
        pending = self.submit("--request-cpus 16", "echo ran")
        suspended.do("suspend")
        agent, pids = self.agent_pid(), running.pids()

        self.systemctl("restart jobpen")

        self.assertNotIn(self.agent_pid(), (0, agent))
        self.assertFields(running.show(), phase="running", stop=None)
        self.assertFields(suspended.show(), frozen=True, suspended_by=["operator"])
        self.assertEqual((running.pids(), running.output()), (pids, ["ready"]))
        self.assertEqual(running.file("memory.max"), str(64 * MIB))
        for job in (running, suspended):
            job.do("kill")
            self.assertEqual(job.file("cgroup.events"), "", "reported gone only once it is")
        self.assertFields(pending.wait(), exit_code=0)
        self.assertEqual(pending.output(), ["ran"])

    def test_a_stop_gives_each_job_its_signal_and_grace(self):
        # Twice the guest's DefaultTimeoutStopSec.
        slow = self.submit("--signal USR1 --grace 60s", checkpointer(16))
        suspended = self.submit("--signal HUP", checkpointer(1))
        deaf = self.submit("--grace 2s", "unruly ignore-term marker 600")
        for job in (slow, deaf, suspended):
            job.said("ready")
        suspended.do("suspend")

        self.systemctl("stop jobpen")

        self.assertSaved(slow, "USR1")
        self.assertSaved(suspended, "HUP")
        self.assertEqual(self.vm.glob(f"{SLICE}/*/job"), [])
        found = self.properties("jobpen", "ActiveState", "Result")
        self.assertFields(found, ActiveState="inactive", Result="success")
        # The socket starts the agent again for this client.
        for job, escalated in ((slow, False), (suspended, False), (deaf, True)):
            stop = {"stop__cause": "shutdown", "stop__escalated": escalated}
            self.assertFields(job.show(), outcome="vacated", **stop)

    def test_a_shutdown_timeout_that_cuts_a_grace_is_named(self):
        self.configure("SHUTDOWN_GRACEFUL_TIMEOUT = 2")
        job = self.submit("--grace 5m", checkpointer(200)).said("ready")
        self.systemctl("stop jobpen")
        record = job.show()
        self.assertFields(record, outcome="killed", stop__cause="shutdown")
        self.assertIn("SHUTDOWN_GRACEFUL_TIMEOUT", record["stop"]["grace_cut_by"])
        log = self.vm.run("journalctl -u jobpen -n 30 -o cat").out
        self.assertIn("SHUTDOWN_GRACEFUL_TIMEOUT", log)

    def test_a_reload_takes_a_good_configuration_and_not_a_bad_one(self):
        self.configure("START = False")
        agent, job = self.agent_pid(), self.submit("", "true")
        self.vm.write(CONFIGURATION_FILE, "START = True\nnot a setting\n")
        self.systemctl("reload jobpen")
        log = "journalctl -u jobpen -n 10 -o cat"
        until("the bad line is named", lambda: "tests.conf:2" in self.vm.run(log).out)
        self.assertFields(job.show(), phase="pending")

        self.vm.write(CONFIGURATION_FILE, "START = True\n")
        self.systemctl("reload jobpen")
        self.assertFields(job.wait(), exit_code=0)
        self.assertEqual(self.agent_pid(), agent)

    def test_the_watchdog_replaces_an_agent_that_hangs(self):
        self.vm.write("/run/systemd/system/jobpen.service.d/w.conf", "[Service]\nWatchdogSec=6s\n")
        self.vm.run("systemctl daemon-reload; systemctl restart jobpen")
        undo = "rm /run/systemd/system/jobpen.service.d/w.conf; systemctl daemon-reload"
        self.addCleanup(self.vm.run, f"{undo}; systemctl restart jobpen")
        agent = self.agent_pid()
        job = self.submit("", ["sh", "-c", "sleep 8; echo outlasted; exec sleep 600"])
        job.said("outlasted")
        self.assertEqual(self.agent_pid(), agent, "a sound agent keeps the watchdog quiet")

        self.vm.kill(agent, signal.SIGSTOP)
        until("the agent is killed", lambda: not self.vm.glob(f"/proc/{agent}"))
        self.assertFields(job.show(), phase="running", stop=None)

    def test_the_tests_may_restart_the_units_as_often_as_they_like(self):
        for unit in RESTARTED_UNITS:
            limit = self.properties(unit, "StartLimitIntervalUSec")
            self.assertEqual(limit, {"StartLimitIntervalUSec": "0"}, unit)

    def test_a_second_agent_refuses_to_start(self):
        self.assertIn("already", self.vm.run(["jobpen", "agent"], status=1).err)
        self.assertFields(self.submit("", "true").wait(), exit_code=0)

    def test_the_journal_finds_a_job_by_its_id(self):
        job = self.submit("--name 'two\nlines\x1b[2J'", "sh -c 'exit 7'")
        job.wait()

        def messages():
            lines = self.vm.run(["journalctl", "-o", "json", f"JOBPEN_JOB_ID={job.id}"]).out
            texts = [json.loads(line)["MESSAGE"] for line in lines.splitlines()]
            return texts if any("exited 7" in text for text in texts) else None

        for text in until("the job's end is in the journal", messages):
            self.assertTrue(isinstance(text, str) and text.isprintable(), text)
