"""An ordinary user who has logged in over ssh."""

import json

from harness import Job, SystemTest, checkpointer, until

USER_SLICE = "/sys/fs/cgroup/user.slice/user-2001.slice/user@2001.service/jobpen.slice"


class Sessions(SystemTest):
    def setUp(self):
        super().setUp()
        self.systemctl("start ssh")

    def tearDown(self):
        until("the user's scopes are gone", lambda: not self.vm.glob(f"{USER_SLICE}/*.scope"))
        super().tearDown()

    def login(self, script, status=0):
        return self.vm.run(["ssh", "-o", "BatchMode=yes", "owner@localhost", script], status=status)

    def test_run_gets_a_scope_from_the_users_manager(self):
        reports = [self.scratch() for _ in range(2)]
        result = self.login(f"""
            jobpen run --report {reports[0]} -- sh -c 'setsid -f sleep 300; exit 3'; echo $?
            jobpen run --report {reports[1]} --memory 16M -- tail /dev/zero; echo $?
            jobpen run --cpuset 0 -- true; echo $?
            jobpen submit sh -c 'echo "[$XDG_RUNTIME_DIR$DBUS_SESSION_BUS_ADDRESS]"'
        """)
        *statuses, id = result.out.split()
        self.assertEqual(statuses, ["3", "137", "125"], result.err)
        # A user's manager has no cpuset controller to hand on.
        self.assertIn("cpuset", result.err)
        plain, limited = map(self.record_in, reports)
        self.assertRegex(plain["cgroup"], rf"^{USER_SLICE}/jobpen-r.*\.scope/job$")
        self.assertEqual([process["command"] for process in plain["leftovers"]], ["sleep"])
        self.assertFields(limited, outcome="out-of-memory", out_of_memory__scope="job")
        # With no agent of the user's own, the system's took this one.
        Job(self.vm, id, "owner", f"/home/owner/jobpen-{id}.out").said("[]")

    def test_nohup_outlives_a_logout(self):
        output, report = self.scratch(), self.scratch()
        run = f"jobpen run --quiet --name kept --report {report} --signal USR1 -- {checkpointer(1)}"
        self.login(f"nohup {run} >{output} 2>&1 & until [ -s {output} ]; do sleep 0.5; done")
        job = Job(self.vm, "kept", "owner", output).said("ready")
        state = "loginctl show-user owner --value -p State"
        until("the user has logged out", lambda: self.vm.run(state).out == "closing\n")

        shown = self.login("jobpen show --json kept && jobpen vacate kept").out
        self.assertFields(json.JSONDecoder().raw_decode(shown)[0], phase="running", stop=None)
        self.assertFields(self.record_in(report), outcome="vacated", stop__cause="operator")
        self.assertSaved(job, "USR1")

    def test_a_user_runs_an_agent_of_their_own(self):
        output = self.scratch()
        result = self.login(f"""
            set -e
            systemctl --user start jobpen
            id=$(jobpen submit --output {output} --memory 32M --signal HUP -- {checkpointer(1)})
            until [ -s {output} ]; do sleep 0.5; done
            systemctl --user restart jobpen
            jobpen show --json $id
            systemctl --user stop jobpen.socket jobpen.service
        """)
        record = json.loads(result.out)
        self.assertFields(record, phase="running", limits__memory__enforced=True)
        self.assertEqual(record["cgroup"], f"{USER_SLICE}/jobpen-{record['id']}.scope/job")
        self.assertSaved(Job(self.vm, record["id"], "owner", output), "HUP")
