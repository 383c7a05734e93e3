"""A throw-away Debian machine under QEMU's software emulation, with no network device.

Tests run on the host and reach the guest through guest.py, so one test can span several boots.
"""

import itertools
import json
import socket
import subprocess
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Emulation is slow and uneven. This bounds every wait, and no test should come near it.
PATIENCE = 150
KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 audit=0 "
    "cryptomgr.notests lsm=capability nowatchdog no_timer_check systemd.ssh_auto=no"
)


class GuestError(Exception):
    pass


@dataclass
class Result:
    """A negative status is death by that signal."""

    status: int
    out: str
    err: str


class Command:
    """A command that may still be running."""

    def __init__(self, argv: list[str], reply: Future[Any]) -> None:
        self.argv, self.reply = argv, reply

    def wait(self, status: int | None = 0, timeout: float = PATIENCE) -> Result:
        """Fails unless it exits with `status`; None allows any."""
        try:
            result = Result(**self.reply.result(timeout))
        except TimeoutError:
            raise AssertionError(f"{self.argv} did not end within {timeout} s") from None
        if status not in (None, result.status):
            raise AssertionError(f"{self.argv} gave {result.status}:\n{result.out}{result.err}")
        return result


class Machine:
    def __init__(self, image: Path, directory: Path, memory: str) -> None:
        self.image, self.directory, self.memory = image, directory, memory
        self.qemu: subprocess.Popen[bytes] | None = None
        self.lock = threading.Lock()

    def create(self) -> None:
        """Starts the machine on fresh disks: /dev/vda for the system, and an empty /dev/vdb."""
        self.directory.mkdir(exist_ok=True)
        disk = self.image / "root.ext4"
        subprocess.run(["cp", "--sparse=always", disk, self.directory], check=True)
        with open(self.directory / "spare", "wb") as spare:
            spare.truncate(512 << 20)
        self.boot()

    def boot(self) -> None:
        """Starts the machine on the disk as the last boot left it."""
        self.port, theirs = socket.socketpair()
        self.ids = itertools.count(1)
        ready: Future[Any] = Future()
        self.pending = {0: ready}
        disk = "format=raw,if=virtio,cache=unsafe"
        # thread=single: with a thread for each processor, QEMU 7.2 now and then crashes the
        # guest's kernel while that patches its own code.
        options = [
            ("-accel", "tcg,thread=single"),
            ("-smp", "2"),
            ("-m", self.memory),
            ("-nic", "none"),
            ("-display", "none"),
            ("-serial", f"file:{self.directory}/console"),
            ("-kernel", f"{self.image}/vmlinuz"),
            ("-initrd", f"{self.image}/initrd"),
            ("-append", KERNEL_ARGUMENTS),
            ("-drive", f"file={self.directory}/root.ext4,{disk}"),
            ("-drive", f"file={self.directory}/spare,{disk}"),
            ("-device", "virtio-serial-pci"),
            ("-chardev", f"socket,id=port,fd={theirs.fileno()}"),
            ("-device", "virtserialport,chardev=port"),
        ]
        with theirs:
            self.qemu = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", "qemu-system-x86_64", "-nodefaults", "-no-reboot"]
                + [word for option in options for word in option],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()
        try:
            ready.result(2 * PATIENCE)
        except TimeoutError:
            raise self._stopped() from None

    def power_off(self) -> None:
        """An orderly shutdown."""
        assert self.qemu
        self.start(["systemctl", "poweroff"])
        self.qemu.wait(PATIENCE)
        self.cut_power()

    def cut_power(self) -> None:
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()
            self.listener.join()
            self.port.close()
            self.qemu = None

    def start(self, command: str | list[Any], user: str = "root", **env: str) -> Command:
        """Starts a shell script or an argument list, in the user's home directory."""
        argv = ["sh", "-ec", command] if isinstance(command, str) else list(map(str, command))
        return Command(argv, self._ask("run", argv=argv, user=user, env=env))

    def run(
        self, command: str | list[Any], user: str = "root", status: int | None = 0, **env: str
    ) -> Result:
        return self.start(command, user, **env).wait(status)

    def read(self, path: str) -> str | None:
        """None if there is no such file."""
        return self._ask("read", path=path).result(PATIENCE)

    def write(self, path: str, data: str | bytes, mode: int = 0o644) -> None:
        data = data.encode() if isinstance(data, str) else data
        self._ask("write", data, path=path, mode=mode).result(PATIENCE)

    def upload(self, source: Path, path: str) -> None:
        self.write(path, source.read_bytes(), source.stat().st_mode & 0o777)

    def glob(self, pattern: str) -> list[str]:
        return sorted(self._ask("glob", pathname=pattern).result(PATIENCE))

    def kill(self, pid: int, signal: int) -> None:
        self._ask("kill", pid=pid, signal=signal).result(PATIENCE)

    def _ask(self, operation: str, payload: bytes = b"", **arguments: Any) -> Future[Any]:
        reply: Future[Any] = Future()
        with self.lock:
            if not self.qemu or not self.listener.is_alive():
                raise self._stopped()
            number = next(self.ids)
            self.pending[number] = reply
            request = dict(id=number, operation=operation, arguments=arguments, size=len(payload))
            self.port.sendall(json.dumps(request).encode() + b"\n" + payload)
        return reply

    def _listen(self) -> None:
        try:
            with self.port.makefile("rb") as lines:
                for message in map(json.loads, lines):
                    reply = self.pending.pop(message["id"])
                    if "error" in message:
                        reply.set_exception(GuestError(message["error"]))
                    else:
                        reply.set_result(message["value"])
        except (ConnectionResetError, json.JSONDecodeError):
            pass  # The power went in the middle of a message.
        for reply in list(self.pending.values()):
            reply.set_exception(self._stopped())

    def _stopped(self) -> GuestError:
        console = self.directory / "console"
        tail = console.read_text(errors="replace")[-3000:] if console.exists() else ""
        return GuestError(f"the machine does not answer; its console ends with:\n{tail}")
