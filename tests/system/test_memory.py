"""Memory limits, and the verdict when memory runs out."""

import signal

from harness import MIB, SLICE, SystemTest, until


class OutOfMemory(SystemTest):
    def test_the_jobs_own_limit_every_time(self):
        # Nested, as fifty scopes would take over a minute under emulation.
        self.vm.run(["mkdir", "/sys/fs/cgroup/oom", "/root/oom"])
        self.addCleanup(self.vm.run, ["rmdir", "/sys/fs/cgroup/oom"])
        run = "jobpen run --cgroup-parent /sys/fs/cgroup/oom --memory 16M --swap 0"
        loop = f"for n in $(seq 50); do {run} --report /root/oom/$n tail /dev/zero || echo $?; done"
        self.assertEqual(self.vm.run(loop).out.split(), ["137"] * 50)
        for report in self.vm.glob("/root/oom/*"):
            verdict = {"scope": "job", "limit_bytes": 16 * MIB, "cgroup": None}
            self.assertFields(self.record_in(report), outcome="out-of-memory", out_of_memory=verdict)

    def test_a_wrapper_that_exits_0_does_not_hide_it(self):
        job = self.submit("--memory 16M --swap 0", "sh -c 'tail /dev/zero; exit 0'")
        record = job.wait()
        self.assertFields(record, outcome="out-of-memory", exit_status=137)
        self.assertAlmostEqual(record["usage"]["memory_peak_bytes"], 16 * MIB, delta=MIB)
        self.assertRegex(job.do("why").out, "(?s)16 ?M.*--memory")

    def test_it_runs_again_with_more_memory(self):
        eater = "python3 -c 'bytearray(b\"x\") * (40 << 20)'"
        record = self.submit("--request-memory 16M --retry-memory 32M,96M,200M", eater).wait()
        outcomes = [attempt["outcome"] for attempt in record["attempts"]]
        self.assertEqual(outcomes, ["out-of-memory", "out-of-memory", "exited"])
        self.assertFields(record, requests__memory=96 * MIB, limits__memory__value=96 * MIB)

    def test_a_parents_limit(self):
        self.systemctl("set-property --runtime jobpen.slice MemoryMax=64M")
        self.addCleanup(self.systemctl, "set-property --runtime jobpen.slice MemoryMax=infinity")
        record, _ = self.run_job("--memory 200M", "tail /dev/zero; exit 0", 137)
        verdict = {"scope": "parent", "limit_bytes": 64 * MIB, "cgroup": SLICE}
        self.assertFields(record, outcome="out-of-memory", out_of_memory=verdict)

    def test_the_node_runs_out(self):
        record, _ = self.run_job("--memory 4G", "hog 300 & hog 300; exit 0", 137)
        self.assertFields(record, outcome="out-of-memory", out_of_memory__scope="node")

    def test_a_plain_sigkill_is_not_called_that(self):
        record, _ = self.run_job("--memory 16M", "kill -KILL $$", -9)
        self.assertFields(record, outcome="signaled", signal="SIGKILL", out_of_memory=None)


class SwapTest(SystemTest):
    def use_swap(self):
        self.vm.run("mkswap --quiet /dev/vdb; swapon /dev/vdb")
        self.addCleanup(self.vm.run, ["swapoff", "/dev/vdb"])


class Swap(SwapTest):
    def test_swap_does_not_stretch_a_memory_limit(self):
        self.use_swap()
        for option in ("--memory 16M", "--request-memory 16M"):
            ran, _ = self.run_job(option, "exec hog 48", 137)
            for record in (ran, self.submit(option, "hog 48").wait()):
                self.assertFields(record, outcome="out-of-memory")
                self.assertFields(record, limits__swap={"value": 0, "enforced": True})

    def test_a_knob_lets_jobs_swap(self):
        self.use_swap()
        self.configure("DISABLE_SWAP_FOR_JOB = false")
        job = self.submit("--memory 16M", "hog 32").said("full")
        self.assertNotIn("swap", job.show()["limits"])

    def test_the_limit_holds_again_after_a_reclaim(self):
        self.use_swap()
        for replace_keeper in (False, True):
            gate = self.scratch()
            script = f"hog 24 & until [ -e {gate} ]; do sleep 1; done; hog 48"
            job = self.submit("--memory 40M", ["sh", "-c", script]).said("full")
            job.do("suspend --reclaim")
            self.assertGreater(int(job.file("memory.swap.current")), 16 * MIB)
            if replace_keeper:
                keeper = job.show()["keeper_pid"]
                self.vm.kill(keeper, signal.SIGKILL)
                until("it has a new keeper", lambda: job.show()["keeper_pid"] != keeper)
            job.do("continue")
            self.assertEqual(job.file("memory.swap.max"), "0")
            self.vm.write(gate, "")
            self.assertFields(job.wait(), outcome="out-of-memory")


class Pressure(SwapTest):
    def test_a_warning_comes_before_the_kill(self):
        options = "--memory 200M --memory-high 24M --on-memory-high vacate"
        record, result = self.run_job(options, "exec hog 300", 128 + 15)
        self.assertEqual(result.out, "saved\n")
        self.assertFields(record, outcome="vacated", stop__cause="memory", stop__escalated=False)

    def test_memory_high_and_swap_bite(self):
        self.use_swap()
        throttled = self.submit("--memory-high 16M", "hog 32").said("full")
        self.assertLess(int(throttled.file("memory.current")), 20 * MIB)
        self.assertFields(throttled.show(), phase="running")
        self.submit("--memory 16M --swap 64M", "hog 32").said("full")
        cramped = self.submit("--memory 16M --swap 4M", "hog 32")
        self.assertFields(cramped.wait(), outcome="out-of-memory")

    def test_suspend_reclaims(self):
        self.use_swap()
        job = self.submit("", "hog 48").said("full")
        result = job.do("suspend --reclaim")
        self.assertRegex(result.out + result.err, r"\d ?M")
        self.assertLess(int(job.file("memory.current")), 12 * MIB)
        self.assertGreater(job.show()["usage"]["reclaimed_bytes"], 36 * MIB)
        job.do("vacate")
        job.wait()
        self.assertEqual(job.output(), ["full", "saved"])

    def test_policy_sees_memory_usage_without_cache(self):
        self.configure("POLLING_INTERVAL = 1\nWANT_SUSPEND = False\nPREEMPT = MemoryUsage > 12")
        file = self.scratch()
        # Before Linux 6.13, a cache that is full of unwritten pages can end in an OOM kill.
        write = f"dd if=/dev/zero of={file} bs=1M count=96 oflag=direct"
        script = f"set -e; {write}; cat {file} {file} >/dev/null"
        cached = self.submit("--request-memory 24M", ["sh", "-c", f"{script}; echo read; sleep 600"])
        cached.said("read")
        self.assertGreater(int(cached.file("memory.current")), 16 * MIB)
        # That policy stops this one proves that it has looked at both.
        hog = self.submit("--request-memory 24M", "hog 18")
        self.assertFields(hog.wait(), stop__cause="policy")
        self.assertFields(cached.show(), phase="running", stop=None)
