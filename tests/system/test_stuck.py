"""A process waits for a suspended block device, where no signal reaches it."""

from harness import SystemTest, until

READ = "dd if=/dev/dm-0 of=/dev/null iflag=direct count=1"


class Stuck(SystemTest):
    def setUp(self):
        super().setUp()
        table = "0 8192 linear /dev/vdb 0"
        self.vm.run(f"modprobe dm-mod; dmsetup create --noudevsync stall --table '{table}'")
        self.addCleanup(self.vm.run, "dmsetup remove --noudevsync stall")
        self.vm.run("dmsetup suspend --noudevsync --nolockfs stall")

    def release(self):
        self.vm.run("dmsetup resume --noudevsync stall")

    def tearDown(self):
        self.release()
        super().tearDown()

    def stuck_job(self, options):
        job = self.submit(options, ["sh", "-c", f"{READ}; echo read; exec sleep 600"], "root")

        def waits():
            stacks = [self.vm.read(f"/proc/{pid}/stack") or "" for pid in job.pids()]
            return any("blkdev_read_iter" in stack for stack in stacks)

        until("dd waits for the device", waits)
        return job

    def test_a_freeze_that_never_completes(self):
        job = self.stuck_job("")
        self.assertRegex(job.do("suspend", status=1).err, "froze|freez")
        self.assertFields(job.show(), frozen=False, suspended_by=["operator"])
        job.do("continue")
        self.assertEqual(job.file("cgroup.freeze"), "0")
        self.release()
        job.said("read").do("kill")

    def test_a_job_that_will_not_die_is_named_and_keeps_its_room(self):
        job = self.stuck_job("--request-cpus 16")
        waiting = self.submit("", "true")
        # A kill does not wait for a freeze.
        suspend = self.vm.start(["jobpen", "suspend", job.id])
        until("the freeze is asked for", lambda: job.file("cgroup.freeze") == "1")
        self.assertIn("dd", job.do("kill", status=1).err)
        suspend.wait(1)

        record = job.show()
        self.assertFields(record, phase="killing", stuck=True)
        [process] = record["stuck_processes"]
        self.assertFields(process, command="dd", state="D")
        self.assertTrue(process["waiting_on"])
        self.assertIn("dd", job.do("why").out)
        self.assertFields(waiting.show(), phase="pending")

        self.release()
        self.assertFields(job.wait(), outcome="killed")
        self.assertFields(waiting.wait(), exit_code=0)
