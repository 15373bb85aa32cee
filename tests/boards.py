"""Stand-ins for a board, and tiny models to time and package."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

# An aarch64 Python with numpy and onnxruntime, native or emulated.
ARM_PYTHON = os.environ.get("P2O_OPT_ARM_PYTHON")
needs_arm = pytest.mark.skipif(not ARM_PYTHON, reason="P2O_OPT_ARM_PYTHON is not set")


def text_model(path, text, opset=17, **weights):
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} g {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


def dense(path):
    """y = relu(x @ w), for any batch and length."""
    weight = np.random.default_rng(0).standard_normal((16, 32)).astype(np.float32)
    return text_model(path, "(float[n,t,16] x) => (float[n,t,32] y) { p = MatMul(x, w) y = Relu(p) }", w=weight)


def put_on_path(folder, name, script, monkeypatch):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder / name


@contextlib.contextmanager
def ssh_board(folder, monkeypatch):
    """A real sshd on loopback, with its own keys. Yields its URL; `ssh` and `scp` know it as `board` too.

    Its `python3` is this Python, and a session starts in folder/home.
    """
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    clients = {name: shutil.which(name) for name in ("ssh", "scp")}
    if os.name != "posix" or not (sshd and all(clients.values())):
        pytest.skip("OpenSSH is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # as root, sshd insists on it
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "home").mkdir()
    put_on_path(folder / "bin", "python3", f'exec {shlex.quote(sys.executable)} "$@"', monkeypatch)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"SetEnv HOME={folder}/home\n"
        f'ForceCommand cd && PATH={folder}/bin:$PATH exec sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known_hosts\nBatchMode yes\nKexAlgorithms curve25519-sha256\n"
    )
    for name, extra in (("ssh", ""), ("scp", "-O")):
        put_on_path(folder / "bin", name, f'exec {clients[name]} -F {folder}/ssh_config {extra} "$@"', monkeypatch)
    log = folder / "sshd.log"
    log.touch()
    with subprocess.Popen([sshd, "-D", "-E", log, "-f", folder / "sshd_config"]) as server:
        try:
            while "Server listening" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.02)
            yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}"
        finally:
            server.terminate()
