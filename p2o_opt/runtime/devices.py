"""Where the measuring script runs: this machine, or a board behind the system's `ssh` or `adb`."""

import abc
import contextlib
import os
import secrets
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from p2o_opt.errors import Error, InputError

_CLEANUP_SECONDS = 15


class DeviceError(Error):
    """A device cannot be reached, or does not finish its work."""


class Device:
    """This machine."""

    def __init__(self, name: str, python: str, timeout: float) -> None:
        self.name, self.python, self.timeout = name, python, timeout

    def reach(self, path: Path, name: str) -> str:
        """How a job names the file that a board would be sent as `name`."""
        return str(path.absolute())

    @contextlib.contextmanager
    def holding(self, folder: Path, files: Mapping[str, Path]) -> Iterator[str]:
        """A folder on the device with what is in `folder`, and with `files` in reach."""
        yield str(folder)

    def run_python(self, *arguments: str) -> str:
        """What Python printed."""
        return self._call([self.python, *arguments])

    def _call(self, command: Sequence[str], source: Path | None = None, timeout: float | None = None) -> str:
        if not shutil.which(command[0]):
            raise DeviceError(f"The program {command[0]!r} was not found. Install it, or put it on the PATH.")
        try:
            with (source or Path(os.devnull)).open("rb") as stdin:
                done = subprocess.run(command, stdin=stdin, capture_output=True, timeout=timeout or self.timeout)
        except subprocess.TimeoutExpired:
            raise DeviceError(
                f"No answer from {self.name} within {self.timeout:g} s. Check that it is up, or raise --timeout."
            ) from None
        if done.returncode:
            lines = (done.stderr.strip() or done.stdout).decode(errors="replace").splitlines()
            said = " ".join(line.strip() for line in lines[-2:])[:400].rstrip(".") or "no message"
            raise DeviceError(
                f"{Path(command[0]).name} failed on {self.name} with status {done.returncode}: {said}. "
                + self._advice(done.returncode)
            )
        return done.stdout.decode(errors="replace")

    def _advice(self, status: int) -> str:
        return f"Check that {self.python} has numpy and onnxruntime (--python names another), and the free memory."


class Board(Device, abc.ABC):
    """A machine with a POSIX shell. Every word that reaches the shell is quoted."""

    scratch = PurePosixPath("/tmp")

    def reach(self, path: Path, name: str) -> str:
        return name

    @contextlib.contextmanager
    def holding(self, folder: Path, files: Mapping[str, Path]) -> Iterator[str]:
        home = self.scratch / f"p2o-opt-{secrets.token_hex(8)}"
        sent = {home / name: path for name, path in {**{p.name: p for p in folder.iterdir()}, **files}.items()}
        folders = sorted({str(target.parent) for target in sent})
        self._call(self._shell(shlex.join(["mkdir", "-p", "-m", "700", *folders])))
        try:
            for target, path in sent.items():
                self._push(path.absolute(), str(target))
            yield str(home)
        finally:
            with contextlib.suppress(DeviceError):  # the failure that led here says more
                self._call(self._shell(shlex.join(["rm", "-rf", str(home)])), timeout=_CLEANUP_SECONDS)

    def run_python(self, *arguments: str) -> str:
        line = shlex.join([self.python, *arguments])
        return self._call(self._shell(f"{line}; exit $?"))  # the shell stays, so that a crash is not a lost link

    @abc.abstractmethod
    def _shell(self, line: str) -> list[str]:
        """The command that gives a line to the board's shell."""

    @abc.abstractmethod
    def _push(self, path: Path, target: str) -> None: ...


class Ssh(Board):
    def _shell(self, line: str) -> list[str]:
        return ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", "--", self.name, line]

    def _push(self, path: Path, target: str) -> None:
        self._call(self._shell(f"cat > {shlex.quote(target)}"), source=path)

    def _advice(self, status: int) -> str:
        return f"Check that `ssh {self.name}` logs in without a prompt." if status == 255 else super()._advice(status)


class Adb(Board):
    scratch = PurePosixPath("/data/local/tmp")

    def _adb(self, *arguments: str) -> list[str]:
        serial = self.name.removeprefix("adb://")
        return ["adb", *(["-s", serial] if serial else []), *arguments]

    def _shell(self, line: str) -> list[str]:
        return self._adb("shell", line)

    def _push(self, path: Path, target: str) -> None:
        self._call(self._adb("push", str(path), target))

    def _advice(self, status: int) -> str:
        return f"Check that `adb devices` lists it. {super()._advice(status)}"


def find_device(url: str | None, python: str | None, timeout: float) -> Device:
    if url is None:
        return Device("this machine", python or sys.executable, timeout)
    scheme, _, address = url.rstrip("/").partition("://") if url != "adb://" else ("adb", "", "")
    if scheme == "adb" and not address.startswith("-"):
        return Adb(f"adb://{address}", python or "python3", timeout)
    if scheme == "ssh" and _is_ssh_address(address):
        return Ssh(f"ssh://{address}", python or "python3", timeout)
    raise InputError("A device is ssh://[USER@]HOST[:PORT], with no password, or adb://[SERIAL]. Correct --device.")


def _is_ssh_address(address: str) -> bool:
    """ssh may pass the user and host to a shell, through a ProxyCommand."""
    try:
        parts = urlsplit(f"//{address}")
        words = [parts.username or "user", parts.hostname or ""]
        whole = parts.netloc == address and parts.password is None and parts.port != 0
    except ValueError:
        return False
    return whole and all(word == shlex.quote(word) and not word.startswith("-") for word in words)
