"""Where models are measured: this machine, or a board behind the system's `ssh` or `adb`."""

import abc
import contextlib
import os
import secrets
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from p2o_opt.errors import Error, InputError
from p2o_opt.files import StrPath

_CLEANUP_SECONDS = 15
_SSH_FAILED = 255  # ssh's own status; any other is the remote command's
# QNN's Skel library runs on the DSP, whose loader has a path of its own. Semicolons divide it, and it replaces the
# system's folders, so those follow.
_DSP_FOLDERS = "/vendor/dsp/cdsp;/vendor/lib/rfsa/adsp;/system/lib/rfsa/adsp;/usr/lib/rfsa/adsp;/dsp"
_DSP_LIBRARIES = f'ADSP_LIBRARY_PATH="$PWD/bin;${{ADSP_LIBRARY_PATH:-{_DSP_FOLDERS}}}"'


class DeviceError(Error):
    """A device cannot be reached, or does not finish its work."""


@dataclass
class Device:
    """This machine."""

    name: str
    python: str  # on the device
    timeout: float  # in seconds, for each step
    binary: Path | None = None  # on this machine: a build of the C++ example, which measures in place of Python

    @property
    def advice(self) -> str:
        if self.binary:
            return (
                f"Check that {self.binary} is the C++ example built for that machine, "
                "with onnxruntime's library beside it, and the free memory."
            )
        return (
            f"Check that {self.python} has numpy and onnxruntime (--python names another), and the free memory. "
            "Without Python, build a bundle's C++ example for that machine and give it as --binary."
        )

    def reach(self, path: Path, name: str) -> str:
        """How a job names the file that a board would be sent as `name`."""
        return str(path.absolute())

    def check_python(self) -> None:
        """Raise before any copying if Python cannot measure there. Nothing is copied to this machine."""

    @contextlib.contextmanager
    def holding(self, folder: Path, files: Mapping[str, Path]) -> Iterator[str]:
        """A folder on the device with what is in `folder`, and with `files` and the binary in reach."""
        yield str(folder)

    def run(self, command: Sequence[str]) -> str:
        """What a program on the device printed."""
        return self._call(command)

    def run_binary(self, folder: str, arguments: Sequence[str]) -> str:
        """What the binary printed, when started in a folder that `holding` gave."""
        return self._call([str(self.binary), *arguments], cwd=folder)

    def _call(
        self, command: Sequence[str], source: Path | None = None, timeout: float | None = None, cwd: str | None = None
    ) -> str:
        if not shutil.which(command[0]):
            raise DeviceError(f"The program {command[0]!r} was not found. Install it, or put it on the PATH.")
        try:
            with (source or Path(os.devnull)).open("rb") as stdin:
                done = subprocess.run(
                    command, stdin=stdin, capture_output=True, timeout=timeout or self.timeout, cwd=cwd
                )
        except subprocess.TimeoutExpired:
            raise DeviceError(
                f"No answer from {self.name} within {self.timeout:g} s. Check that it is up, or raise --timeout."
            ) from None
        if done.returncode:
            lines = (done.stderr.strip() or done.stdout).decode(errors="replace").splitlines()
            said = " ".join(line.strip() for line in lines[-2:])[:400].rstrip(".") or "no message"
            raise DeviceError(
                f"{Path(command[0]).name} failed on {self.name} with status {done.returncode}: {said}. "
                + self._advice_for(done.returncode)
            )
        return done.stdout.decode(errors="replace")

    def _advice_for(self, status: int) -> str:
        return self.advice


class Board(Device, abc.ABC):
    """A machine with a POSIX shell. Every word that reaches the shell is quoted."""

    scratch = PurePosixPath("/tmp")

    def reach(self, path: Path, name: str) -> str:
        return name

    def check_python(self) -> None:
        self.run(["env", "ORT_DISABLE_TELEMETRY=1", self.python, "-c", "import numpy, onnxruntime"])

    @contextlib.contextmanager
    def holding(self, folder: Path, files: Mapping[str, Path]) -> Iterator[str]:
        home = self.scratch / f"p2o-opt-{secrets.token_hex(8)}"
        sent = {home / path.name: path for path in folder.iterdir()}
        sent |= {home / name: path for name, path in files.items()}
        if self.binary:
            sent |= {home / "bin" / path.name: path for path in [self.binary, *self.binary.parent.glob("lib*.so*")]}
        self.run(["mkdir", "-p", "-m", "700", *sorted({str(target.parent) for target in sent})])
        try:
            for target, path in sent.items():
                self._push(path.absolute(), str(target))
            yield str(home)
        finally:
            with contextlib.suppress(DeviceError):  # the failure that led here says more
                self._call(self._shell(shlex.join(["rm", "-rf", str(home)])), timeout=_CLEANUP_SECONDS)

    def run(self, command: Sequence[str]) -> str:
        return self._run_line(shlex.join(command))

    def run_binary(self, folder: str, arguments: Sequence[str]) -> str:
        assert self.binary
        program = f"bin/{self.binary.name}"
        prepare = f"cd {shlex.quote(folder)} && chmod 700 {shlex.quote(program)}"
        libraries = 'LD_LIBRARY_PATH="$PWD/bin${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
        return self._run_line(f"{prepare} && {libraries} {_DSP_LIBRARIES} {shlex.join([program, *arguments])}")

    def _run_line(self, line: str) -> str:
        return self._call(self._shell(f"{line}; exit $?"))  # the shell stays, so that a crash is not a lost link

    @abc.abstractmethod
    def _shell(self, line: str) -> list[str]:
        """The command that gives a line to the board's shell."""

    @abc.abstractmethod
    def _push(self, path: Path, target: str) -> None: ...


class Ssh(Board):
    def _login(self) -> list[str]:
        """The URL in parts, since OpenSSH takes no IPv6 address inside one."""
        url = urlsplit(self.name)
        words = ["-l", url.username] if url.username else []
        if url.port:
            words += ["-p", str(url.port)]
        return [*words, "--", _host(url.netloc)]

    def _shell(self, line: str) -> list[str]:
        return ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", *self._login(), line]

    def _push(self, path: Path, target: str) -> None:
        self._call(self._shell(f"cat > {shlex.quote(target)}"), source=path)

    def _advice_for(self, status: int) -> str:
        if status != _SSH_FAILED:
            return self.advice
        return f"Check that `ssh {' '.join(self._login())}` logs in without a prompt."


class Adb(Board):
    scratch = PurePosixPath("/data/local/tmp")

    def _adb(self, *arguments: str) -> list[str]:
        serial = self.name.removeprefix("adb://")
        return ["adb", *(["-s", serial] if serial else []), *arguments]

    def _shell(self, line: str) -> list[str]:
        return self._adb("shell", line)

    def _push(self, path: Path, target: str) -> None:
        self._call(self._adb("push", str(path), target))

    def _advice_for(self, status: int) -> str:
        return f"Check that `adb devices` lists it. {self.advice}"


def find_device(
    url: str | None, python: str | None = None, timeout: float = 600, binary: StrPath | None = None
) -> Device:
    """The device at a URL, or this machine."""
    program = Path(binary).absolute() if binary else None
    if program and python:
        raise InputError("--python and --binary are two ways to measure. Give one of them.")
    if program and not program.is_file():
        raise InputError(f"The binary {binary} is not a file on this machine. Build a bundle's C++ example first.")
    if url is None:
        return Device("this machine", python or sys.executable, timeout, program)
    scheme, separator, address = url.partition("://")
    address = address.rstrip("/")
    if scheme == "adb" and separator and not address.startswith("-"):
        return Adb(f"adb://{address}", python or "python3", timeout, program)
    if scheme == "ssh" and _is_ssh_address(address):
        return Ssh(f"ssh://{address}", python or "python3", timeout, program)
    raise InputError(
        "A device is ssh://[USER@]HOST[:PORT], with no password and an IPv6 address in brackets, or adb://[SERIAL]. "
        "Correct --device."
    )


def _host(address: str) -> str:
    """The host as it was typed: `urlsplit` would lower its case, which matters to ~/.ssh/config."""
    host = address.rpartition("@")[2]
    if host.startswith("["):
        return host[1:].partition("]")[0].replace("%25", "%")  # a URL escapes the % before an interface's name
    return host.partition(":")[0]


def _is_ssh_address(address: str) -> bool:
    """ssh may pass the user and host to a shell, through a ProxyCommand."""
    try:
        parts = urlsplit(f"//{address}")
        words = [parts.username or "user", _host(address)]
        whole = parts.netloc == address and parts.password is None and parts.port != 0
    except ValueError:
        return False
    return whole and all(word == shlex.quote(word) and not word.startswith("-") for word in words)
