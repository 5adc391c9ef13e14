"""Starting ranks on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def torchrun(*arguments, ranks=2):
    """Start the ranks. Whatever still runs afterwards is killed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        f"--master-port={port}",
    ]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", *map(str, arguments)]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as launcher:
        try:
            yield launcher
        finally:
            if launcher.poll() is None:
                started = psutil.Process(launcher.pid)
                for process in [started, *started.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
