"""The command that starts an isolated Python: under bubblewrap, or in a container. There is no third way."""

import os
import platform
import shutil
import struct
import sys
import sysconfig
from pathlib import Path

from workbench.core.errors import WorkbenchError

INSTALL = (
    "Install bubblewrap 0.7 or later, on Linux: `sudo apt install bubblewrap`, or "
    "`conda install -c conda-forge bubblewrap`. Or name a container, as in "
    'wb.rewards.unit_tests(container="python:3.12-slim").'
)
_DISK_BYTES = 2**27
_SYSTEM = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache")
# By name, each system call's number on x86-64 and on AArch64.
_DENIED = {
    # They reach past the namespaces.
    "socket": (41, 198),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "io_uring_setup": (425, 425),
    "ptrace": (101, 117),
    # They give memory that no limit counts.
    "mount": (165, 40),
    "fsopen": (430, 430),
    "unshare": (272, 97),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
}
# The kernel's code for each architecture, and its place in those pairs.
_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}


def is_root() -> bool:
    """Root is exempt from the limit on processes, so its sandboxes change user. A namespace's own cannot."""
    return os.getuid() == 0 and Path("/proc/self/uid_map").read_text().split()[2] != "1"


def bubblewrap(program: str, filter_file: int) -> list[str]:
    """Give the program Python's standard library, the system's shared libraries, and an empty /tmp."""
    if not (bwrap := shutil.which("bwrap")) or platform.machine() not in _ARCHITECTURES:
        raise WorkbenchError(
            f"Model-written code runs only in isolation, and none is to be had here. {INSTALL}"
        )
    python = str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())
    library = Path(sysconfig.get_path("stdlib")).resolve()
    command = [
        bwrap,
        "--die-with-parent",
        "--new-session",
        "--seccomp",
        str(filter_file),
        "--cap-drop",
        "ALL",
    ]
    command += [f"--unshare-{name}" for name in ("net", "pid", "ipc", "uts", "cgroup-try")]
    command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if is_root() else ["--unshare-user"]
    command += ["--perms", "1777", "--size", str(_DISK_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"]
    for path in dict.fromkeys([*_SYSTEM, str(library.parent), python]):
        # Or bubblewrap would make the folders above it for their owner alone.
        command += ["--dir", str(Path(path).parent), "--ro-bind-try", path, path]
    # Installed packages may ship tests, and their answers.
    for packages in filter(Path.is_dir, [library / "site-packages", library / "dist-packages"]):
        command += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    command += ["--dir", "/dev", "--symlink", "/tmp/.stdin", "/dev/stdin"]
    for device in ("/dev/null", "/dev/urandom"):
        command += ["--dev-bind", device, device]
    command += ["--remount-ro", "/", "--setenv", "PYTHONHASHSEED", "0"]
    return [*command, python, "-S", "-B", "-X", "utf8", "-c", program]


def system_call_filter() -> bytes:
    """Assemble the seccomp program under which those calls, and any of another architecture, fail."""
    load, if_equal, if_at_least, finish = 0x20, 0x15, 0x35, 0x06
    allow, deny = 0x7FFF0000, 0x00050001
    architecture, place = _ARCHITECTURES.get(platform.machine(), (0, 0))
    refusals = [(if_at_least, 0x40000000), *((if_equal, numbers[place]) for numbers in _DENIED.values())]
    program = [(load, 0, 0, 4), (if_equal, 1, 0, architecture), (finish, 0, 0, deny), (load, 0, 0, 0)]
    for comparison, number in refusals:
        program += [(comparison, 0, 1, number), (finish, 0, 0, deny)]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, (finish, 0, 0, allow)])


def container_runtime() -> str:
    if not (runtime := shutil.which("podman") or shutil.which("docker")):
        raise WorkbenchError(
            "A container needs podman or docker, and neither is installed: `sudo apt install podman`."
        )
    return runtime


def container(program: str, image: str, name: str, memory_mb: int, processes: int) -> list[str]:
    """Run the image's `python3`, with its packages. Nothing of this machine is mounted or passed on."""
    command = [container_runtime(), "run", "--rm", "--interactive", "--pull=never", f"--name={name}"]
    command += [
        "--network=none",
        "--read-only",
        f"--tmpfs=/tmp:mode=1777,size={_DISK_BYTES}",
        "--workdir=/tmp",
    ]
    command += [
        "--user=65534:65534",
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        "--log-driver=none",
    ]
    command += [f"--memory={memory_mb}m", f"--memory-swap={memory_mb}m", f"--pids-limit={processes + 1}"]
    # By default a runtime raises these two, which not every machine allows.
    command += ["--ulimit=nofile=256:256", "--ulimit=nproc=4096:4096"]
    # A runtime adds the host's proxy settings to the environment, passwords included.
    start = 'exec env -i PYTHONHASHSEED=0 OMP_NUM_THREADS=1 "$(command -v python3)" -B -X utf8 -c "$0"'
    return [*command, "--entrypoint=sh", "--", image, "-c", start, program]
