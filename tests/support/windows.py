"""Importing this takes from Python what Windows lacks. As `sitecustomize`, it does so in child processes too."""

import errno
import faulthandler
import fcntl
import os
import signal
import socket
import subprocess
import sys

_MISSING = {
    os: "killpg nice fork setsid setpgid getpgid sched_getaffinity fdatasync pread pwrite set_blocking O_DIRECTORY",
    signal: "SIGHUP SIGUSR1 SIGUSR2 SIGKILL SIGSTOP SIGCONT SIGPIPE SIGIO SIGALRM alarm setitimer pthread_sigmask",
    socket: "MSG_DONTWAIT TCP_INFO",
    faulthandler: "register unregister",
}
for module, names in _MISSING.items():
    for name in names.split():
        delattr(module, name)
sys.modules.update(fcntl=None, termios=None)
os.supports_dir_fd = set()
_open, _fsync, _popen = os.open, os.fsync, subprocess.Popen.__init__


def open_no_folder(path, flags, mode=0o777, *, dir_fd=None):
    assert dir_fd is None
    if os.path.isdir(path):  # noqa: PTH112
        raise PermissionError(errno.EACCES, "Permission denied", path)
    return _open(path, flags, mode)


def fsync_only_writable(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Bad file descriptor")
    _fsync(descriptor)


def popen_without_unix(self, *arguments, start_new_session=None, process_group=None, **options):
    assert not options.get("pass_fds")
    assert not options.get("preexec_fn")
    _popen(self, *arguments, **options)


os.open, os.fsync, subprocess.Popen.__init__ = open_no_folder, fsync_only_writable, popen_without_unix
