"""The system's agent runs jobs for users who need not trust each other."""

from harness import MIB, Job, SystemTest, checkpointer, until

DIRECTORIES = "/run/jobpen /var/lib/jobpen"


class Users(SystemTest):
    def test_a_job_cannot_leave_thaw_itself_raise_a_limit_or_signal_its_keeper(self):
        attempts = [
            "echo $$ >/sys/fs/cgroup/cgroup.procs",
            "echo $$ >../cgroup.procs",
            "echo $$ >../keeper/cgroup.procs",
            "echo 0 >cgroup.freeze",
            "echo max >memory.max",
            "echo max >pids.max",
            "echo 1 >../keeper/cgroup.kill",
            "mkdir inner",
            "kill -URG $(cat ../keeper/cgroup.procs)",
        ]
        script = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); pwd\n"
        script += "".join(f"({attempt}) 2>&1\n" for attempt in attempts)
        job = self.submit("--memory 32M", ["sh", "-c", script + "echo tried; exec sleep 600"])
        directory, *refusals, _ = filter(None, job.said("tried").output())
        self.assertEqual((directory, len(refusals)), (job.cgroup, len(attempts)), refusals)
        for refusal in refusals:
            self.assertRegex(refusal, "Permission denied|not permitted")
        record = job.show()
        self.assertFields(record, phase="running")
        self.assertIn(str(record["main_pid"]), job.pids())
        self.assertEqual(job.file("memory.max"), str(32 * MIB))

    def test_root_writes_to_no_file_that_a_user_names(self):
        target, link = f"/etc/root-only-{next(self.numbers)}", self.scratch()
        self.vm.write(target, "untouched\n", 0o600)
        self.vm.run(["ln", "-s", target, link], "owner")
        for option in ("--output", "--error", "--input"):
            record = self.submit(f"{option} {link}", "echo x").wait()
            self.assertFields(record, outcome="not-started", start_failure__step=option[2:])
        self.assertEqual(self.vm.read(target), "untouched\n")

    def test_one_user_cannot_act_on_anothers_job(self):
        job = self.submit("", checkpointer(0)).said("ready")
        for words in ("suspend", "vacate", "kill", "signal TERM"):
            self.vm.run(["jobpen", *words.split(), job.id], "other", status=1)
        for words in ("drain", "node set A=1", "submit --user owner true"):
            self.vm.run(["jobpen", *words.split()], "other", status=1)
        self.vm.run(["jobpen", "kill", "--all"], "other", status=None)
        self.assertFields(job.show(), phase="running", frozen=False, stop=None)

        self.vm.run(["jobpen", "suspend", job.id])
        job.do("continue", status=None)
        self.assertFields(job.show(), frozen=True, suspended_by=["admin"])

    def test_a_jobs_environment_is_kept_from_others(self):
        submit = ["jobpen", "submit", "--output", (output := self.scratch()), "sleep", "600"]
        id = self.vm.run(submit, "owner", SECRET="swordfish").out.strip()
        until("the job has started", lambda: self.vm.glob(output))
        look = f"jobpen show --json {id}; jobpen list --json; grep -rsa swordfish {DIRECTORIES}"
        self.assertNotIn("swordfish", self.vm.run(f"set +e; {look}", "other", None).out)
        keeper = Job(self.vm, id, "owner", output).show()["keeper_pid"]
        self.assertNotIn("swordfish", self.vm.read(f"/proc/{keeper}/environ"))

    def test_a_system_account_may_not_submit(self):
        result = self.vm.run(["jobpen", "submit", "true"], "daemon", status=1)
        self.assertIn("JOBPEN_SUBMIT_USERS", result.err)
