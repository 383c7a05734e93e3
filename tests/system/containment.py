"""The containment tests of `cargo test`, on the guest's kernel instead of the host's."""

import json
import subprocess
from pathlib import Path

from harness import ROOT, SystemTest

TARGETS = ["run"]


class Containment(SystemTest):
    needs_package = False

    def test_on_this_kernel(self):
        build = ["cargo", "test", "--locked", "--no-run", "--message-format=json-render-diagnostics"]
        build += [f"--test={name}" for name in TARGETS]
        built = subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
        for message in map(json.loads, built.stdout.splitlines()):
            if message.get("executable"):
                self.vm.upload(Path(message["executable"]), f"/opt/{message['target']['name']}")
        for source in (ROOT / "tests/programs").glob("*.c"):
            self.node.upload_program(source, "/opt/programs")

        paths = {"JOBPEN_TEST_BINARY": "/opt/jobpen", "JOBPEN_TEST_PROGRAMS": "/opt/programs"}
        for name in TARGETS:
            # The guest has neither MPI nor valgrind.
            command = [f"/opt/{name}", "--test-threads=1", "--skip=tools::"]
            result = self.vm.start(command, **paths).wait(None, 3600)
            print(self.vm.read("/proc/version"), result.out, result.err, flush=True)
            self.assertEqual(result.status, 0)
