"""Runs Python code in a bubblewrap sandbox: {"code": ...} on stdin, and what it printed as JSON on stdout.

Code that fails or meets a limit is still a result. This program exits with 1 only if it cannot make the sandbox, and
with 2 for bad parameters. It never runs the code outside the sandbox.

The kernel counts CPU time and memory for each process, so every new process would get both limits afresh. The code
therefore gets one process, whose threads share them.
"""

import contextlib
import ctypes
import errno
import json
import mmap
import os
import resource
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from typing import IO, NoReturn

CPU_SECONDS = 5
WALL_SECONDS = 10
MEMORY_BYTES = 256 << 20
THREADS = 16
OUTPUT_BYTES = 32 << 10
WORK_BYTES = 16 << 20
WORK_FILES = 4096
INPUT_BYTES = 1 << 20
START_SECONDS = 10

# The sandbox sees only /usr, so it cannot use a Python from a home folder.
PYTHON = os.path.realpath("/usr/bin/python3")
NOBODY = 65534
CLONE_THREAD = 0x10000
SO_NETNS_COOKIE = 71

# The soft and the hard value of each limit.
RLIMITS = {
    resource.RLIMIT_CPU: (CPU_SECONDS, CPU_SECONDS + 1),
    resource.RLIMIT_AS: (MEMORY_BYTES, MEMORY_BYTES),
    # bubblewrap's own first process counts too.
    resource.RLIMIT_NPROC: (THREADS + 1, THREADS + 1),
    resource.RLIMIT_NOFILE: (64, 64),
    resource.RLIMIT_STACK: (8 << 20, 8 << 20),
    # With 0, a core dump would still be piped to the host's crash handler.
    resource.RLIMIT_CORE: (1, 1),
}

DENIED_CALLS = [
    # New processes, and namespaces in which the code could mount more space.
    *["fork", "vfork", "unshare", "setns"],
    # A network namespace does not hold every kind of socket. vsock, for one, reaches a virtual machine's host.
    *["socket", "io_uring_setup"],
    # Memory that is outside the address space, and so outside its limit.
    *["memfd_create", "memfd_secret", "shmget", "msgget", "semget", "mq_open"],
    # The caller's keyring, and the kernel's log.
    *["keyctl", "add_key", "request_key", "syslog"],
    # Control of bubblewrap's first process, which has no limits.
    *["ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd"],
    # Parts of the kernel that computing does not need.
    *["bpf", "perf_event_open", "userfaultfd", "inotify_init", "inotify_init1", "fanotify_init"],
]

# This runs in the sandbox, where the limit on threads counts none of the user's other processes. It hands out its
# process and its work folder to be watched, and then becomes the code.
BOOTSTRAP = """
import os, resource, socket, sys
for kind, values in {rlimits}.items():
    most = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, [value if most == resource.RLIM_INFINITY else min(value, most) for value in values])
with socket.socket(fileno={channel}) as channel:
    socket.send_fds(channel, [b"."], [os.pidfd_open(os.getpid()), os.open("/work", os.O_RDONLY)])
os.execv(sys.executable, [sys.executable, "-I", "-u", "-X", "utf8", "/main.py"])
"""


class ArgumentTest(ctypes.Structure):
    """libseccomp's `struct scmp_arg_cmp`."""

    _fields_ = [("index", ctypes.c_uint), ("op", ctypes.c_int), ("mask", ctypes.c_uint64), ("value", ctypes.c_uint64)]


def refuse(why: str) -> NoReturn:
    sys.exit(f"the sandbox is unavailable, so no code was run: {why}")


def reject(why: str) -> NoReturn:
    print(f"invalid parameters: {why}", file=sys.stderr)
    sys.exit(2)


def read_params() -> tuple[str, float]:
    """The code, and the seconds that it may take."""
    text = sys.stdin.buffer.read(INPUT_BYTES + 1)
    if len(text) > INPUT_BYTES:
        reject(f"they must be at most {INPUT_BYTES} bytes")
    try:
        params = json.loads(text)
    except (ValueError, RecursionError):
        reject('they must be JSON, such as {"code": "print(1)"}')
    if not isinstance(params, dict) or not isinstance(params.get("code"), str):
        reject("`code` must be a string")
    timeout = params.get("timeout", WALL_SECONDS)
    if type(timeout) not in (int, float) or not 0 < timeout <= WALL_SECONDS:
        reject(f"`timeout` must be a number of seconds, over 0 and at most {WALL_SECONDS}")
    return params["code"], timeout


def write_seccomp_filter(file: int) -> None:
    allow, fail_with, masked_equal = 0x7FFF0000, 0x50000, 7
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        refuse("libseccomp is not installed; on Debian or Ubuntu, run `apt install libseccomp2`")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(allow))

    def deny(call: str, *tests: ArgumentTest, error: int = errno.EPERM) -> None:
        number = library.seccomp_syscall_resolve_name(call.encode())
        array = (ArgumentTest * len(tests))(*tests)
        if library.seccomp_rule_add_array(context, fail_with | error, number, len(tests), array) != 0:
            refuse(f"libseccomp cannot deny `{call}`; it may be too old")

    for call in DENIED_CALLS:
        deny(call)
    deny("clone", ArgumentTest(0, masked_equal, CLONE_THREAD, 0))
    # A filter cannot read this call's flags. The C library falls back on `clone` if it seems not to exist.
    deny("clone3", error=errno.ENOSYS)
    # Shared memory stays in use while one page of it is mapped.
    shared = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
    for call in ["mmap", "mmap2"]:
        deny(call, ArgumentTest(3, masked_equal, shared, shared))
    if library.seccomp_export_bpf(context, file) != 0:
        refuse("libseccomp cannot make the filter")


def sandbox_options(code_file: int, filter_file: int) -> list[str]:
    options = ["--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
    options += ["--hostname", "sandbox", "--new-session", "--die-with-parent", "--seccomp", str(filter_file)]
    options += ["--ro-bind", "/usr", "/usr"]
    for path in ["/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]:
        options += ["--ro-bind-try", path, path]
    # Not --dev, which has /dev/shm and /dev/zero. Both give memory that no limit counts.
    for path in ["/dev/null", "/dev/random", "/dev/urandom"]:
        options += ["--dev-bind", path, path]
    options += ["--size", str(WORK_BYTES), "--tmpfs", "/work", "--symlink", "work", "/tmp", "--chdir", "/work"]
    options += ["--ro-bind-data", str(code_file), "/main.py", "--remount-ro", "/"]
    return options


def start(code: str, timeout: float, channel: socket.socket) -> subprocess.Popen[bytes]:
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        refuse("bubblewrap is not installed; on Debian or Ubuntu, run `apt install bubblewrap`")
    code_file, filter_file = os.memfd_create("code"), os.memfd_create("filter")
    os.write(code_file, code.encode(errors="surrogatepass"))
    write_seccomp_filter(filter_file)
    for file in [code_file, filter_file]:
        os.lseek(file, 0, os.SEEK_SET)
    environment = {
        "PATH": "/usr/bin",
        "HOME": "/work",
        "LANG": "C.UTF-8",
        # By default malloc reserves 64 MiB for each thread, and numpy starts a thread for each core.
        "MALLOC_ARENA_MAX": "1",
        "OMP_NUM_THREADS": "1",
        # The probe file checks these two.
        "WALL_SECONDS": str(timeout),
        "OUTER_NETWORK": channel.getsockopt(socket.SOL_SOCKET, SO_NETNS_COOKIE, 8).hex(),
    }
    bootstrap = BOOTSTRAP.format(rlimits=RLIMITS, channel=channel.fileno())
    # The limit on threads does not bind root, even in a user namespace.
    is_root = os.getuid() == 0
    return subprocess.Popen(
        [bwrap, *sandbox_options(code_file, filter_file), PYTHON, "-I", "-S", "-c", bootstrap],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=[code_file, filter_file, channel.fileno()],
        cwd="/",
        env=environment,
        user=NOBODY if is_root else None,
        group=NOBODY if is_root else None,
        extra_groups=[] if is_root else None,
    )


def watch(outputs: dict[IO[bytes], bytearray], work_folder: int, timeout: float) -> str | None:
    """Fills `outputs` until the code ends or passes a limit. Returns the name of that limit."""
    deadline = time.monotonic() + timeout
    # bubblewrap holds the pipes too, so the code cannot end this by closing them.
    pipes = list(outputs)
    room = OUTPUT_BYTES
    while pipes:
        for pipe in select.select(pipes, [], [], 0.02)[0]:
            chunk = os.read(pipe.fileno(), 1 << 16)
            if not chunk:
                pipes.remove(pipe)
            outputs[pipe] += chunk[:room]
            room -= len(chunk)
            if room < 0:
                return "output"
        # An empty file takes none of the folder's size, but it does take the kernel's memory.
        usage = os.statvfs(work_folder)
        if usage.f_files - usage.f_ffree > WORK_FILES:
            return "files"
        if time.monotonic() > deadline:
            return "wall time"
    return None


def run(code: str, timeout: float) -> dict[str, object]:
    ours, theirs = socket.socketpair()
    try:
        with theirs:
            sandbox = start(code, timeout, theirs)
    except OSError as error:
        refuse(f"bubblewrap cannot be started (root starts it as the user nobody): {error}")
    assert sandbox.stdout and sandbox.stderr

    has_answered = select.select([ours], [], [], START_SECONDS)[0]
    handles = socket.recv_fds(ours, 1, 2)[1] if has_answered else []
    if not handles:
        sandbox.kill()
        os.set_blocking(sandbox.stderr.fileno(), False)
        sys.stderr.buffer.write(sandbox.stderr.read() or b"")
        refuse("bubblewrap failed; it needs version 0.7 or later, and namespaces")
    process, work_folder = handles

    stdout, stderr = bytearray(), bytearray()
    stopped = watch({sandbox.stdout: stdout, sandbox.stderr: stderr}, work_folder, timeout)
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(process, signal.SIGKILL)
    exit_code = sandbox.wait()
    if stopped is None and exit_code == 128 + signal.SIGXCPU:
        stopped = "CPU time"
    return {
        "stdout": stdout.decode(errors="replace"),
        "stderr": stderr.decode(errors="replace"),
        "exit_code": None if stopped else exit_code,
        "stopped": stopped,
    }


if __name__ == "__main__":
    result = run(*read_params())
    sys.stdout.buffer.write(json.dumps(result, ensure_ascii=False).encode() + b"\n")
