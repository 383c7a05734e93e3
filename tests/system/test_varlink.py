"""systemd's own varlinkctl as a client of the agent."""

import json

from harness import Job, SystemTest

SOCKET = "/run/jobpen/agent.sock"


class Varlink(SystemTest):
    def call(self, method, parameters, *options):
        method = f"io.jobpen.Agent.{method}"
        argv = ["varlinkctl", *options, "call", SOCKET, method, json.dumps(parameters)]
        return self.vm.start(argv, "owner")

    def test_introspection(self):
        self.assertIn("io.jobpen.Agent", self.vm.run(["varlinkctl", "info", SOCKET]).out)
        # Unlike `introspect`, this fails if systemd cannot parse the description.
        methods = self.vm.run(["varlinkctl", "list-methods", SOCKET, "io.jobpen.Agent"]).out
        self.assertIn("io.jobpen.Agent.Submit", methods.split())
        described = self.vm.run(["varlinkctl", "introspect", SOCKET, "io.jobpen.Agent"])
        self.assertIn("method Events(", described.out)
        self.assertEqual(described.err, "")

    def test_calls_and_a_stream_of_events(self):
        output = self.scratch()
        spec = {"command": ["/bin/sh", "-c", "echo ready; exec sleep 600"], "output": output}
        [id] = json.loads(self.call("Submit", {"jobs": [spec]}).wait().out)["ids"]
        Job(self.vm, id, "owner", output).said("ready")
        stream = self.call("Events", {"job": id}, "--more")
        record = json.loads(self.call("Suspend", {"job": id}).wait().out)["job"]
        self.assertFields(record, id=id, owner="owner", frozen=True)
        self.assertFalse(stream.reply.done())
        self.call("Vacate", {"job": id}).wait()

        replies = [json.loads(reply) for reply in stream.wait().out.split("\x1e")[1:]]
        events = [event["event"] for reply in replies for event in reply["events"]]
        self.assertGreater(len(replies), 1)
        self.assertEqual((events[:3], events[-1]), (["submitted", "started", "suspended"], "finished"))
        self.assertIn("NoSuchJob", self.call("Show", {"job": "999999"}).wait(1).err)
