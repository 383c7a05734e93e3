"""The tests of `tests/run`, on the guest's kernel instead of the host's: one test for each file."""

import json
import subprocess
from pathlib import Path

from harness import ROOT, SystemTest

# The guest has neither MPI nor valgrind for tools.rs.
MODULES = {path.stem for path in (ROOT / "tests/run").glob("*.rs")} - {"main", "tools"}


class Containment(SystemTest):
    needs_package = False

    def upload_tests(self):
        build = "cargo test --locked --no-run --test=run --message-format=json-render-diagnostics"
        built = subprocess.run(build.split(), cwd=ROOT, check=True, stdout=subprocess.PIPE)
        for message in map(json.loads, built.stdout.splitlines()):
            if message.get("executable") and message["target"]["name"] == "run":
                self.vm.upload(Path(message["executable"]), "/opt/run")
        # Under emulation, a debug build takes many times as long.
        subprocess.run("cargo build --locked --release".split(), cwd=ROOT, check=True)
        self.vm.upload(ROOT / "target/release/jobpen", "/opt/jobpen")
        for source in (ROOT / "tests/programs").glob("*.c"):
            self.node.upload_program(source, "/opt/programs")

    def check(self, module):
        self.node.once("uploaded", self.upload_tests)
        paths = {"JOBPEN_TEST_BINARY": "/opt/jobpen", "JOBPEN_TEST_PROGRAMS": "/opt/programs"}
        command = ["/opt/run", "--test-threads=1", "--include-ignored", f"{module}::"]
        tests = self.vm.start(command, JOBPEN_TEST_PATIENCE="600", **paths)
        self.assertRegex(tests.wait(timeout=1800).out, r"ok\. [1-9]\d* passed")


for name in MODULES:
    setattr(Containment, f"test_{name}", lambda self, name=name: self.check(name))
