#!/usr/bin/python3 -IS
"""Runs in the guest, and does what machine.py asks over a virtio serial port.

Each request and each reply is a line of JSON. A request may be followed by `size` raw bytes.
"""

import glob
import json
import os
import pwd
import subprocess
import threading
from typing import Any, BinaryIO

Message = dict[str, Any]


def text(file: BinaryIO) -> str:
    return file.read().decode(errors="backslashreplace")


def run(argv: list[str], user: str, env: dict[str, str]) -> Message:
    account = pwd.getpwnam(user)
    groups = os.getgrouplist(user, account.pw_gid)
    identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
    env = {"PATH": os.environ["PATH"], "HOME": account.pw_dir, "USER": user, **env}
    # Files, as a pipe would make us wait for whatever the command leaves running.
    with open(os.memfd_create("out"), "a+b") as out, open(os.memfd_create("err"), "a+b") as err:
        status = subprocess.call(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            cwd=account.pw_dir,
            env=env,
            start_new_session=True,
            **(identity if account.pw_uid else {}),
        )
        out.seek(0)
        err.seek(0)
        return {"status": status, "out": text(out), "err": text(err)}


def read(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return text(file)
    except (FileNotFoundError, ProcessLookupError):
        return None


def write(path: str, mode: int, data: bytes = b"") -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(data)


def kill(pid: int, signal: int) -> None:
    os.kill(pid, signal)


def main() -> None:
    operations = {"run": run, "read": read, "write": write, "glob": glob.glob, "kill": kill}
    port = os.open(glob.glob("/dev/vport*")[0], os.O_RDWR)
    requests, replies, lock = open(port, "rb"), open(os.dup(port), "wb"), threading.Lock()

    def reply(message: Message) -> None:
        with lock:
            replies.write(json.dumps(message).encode() + b"\n")
            replies.flush()

    def serve(request: Message) -> None:
        try:
            value = operations[request["operation"]](**request["arguments"])
            reply({"id": request["id"], "value": value})
        except Exception as error:  # the host raises it
            reply({"id": request["id"], "error": repr(error)})

    reply({"id": 0, "value": "ready"})
    for line in requests:
        request = json.loads(line)
        if request["size"]:
            request["arguments"]["data"] = requests.read(request["size"])
        threading.Thread(target=serve, args=[request], daemon=True).start()


if __name__ == "__main__":
    main()
