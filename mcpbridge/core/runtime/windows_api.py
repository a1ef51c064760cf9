"""The Windows calls that Python's library lacks."""

import ctypes
import msvcrt
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int64, c_size_t, sizeof
from ctypes.wintypes import DWORD, HANDLE

assert sys.platform == "win32"  # type checkers skip the rest on other systems

# Our own instances, so that setting result types changes nothing for the host program.
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_ntdll = ctypes.WinDLL("ntdll")
_kernel32.CreateJobObjectW.restype = HANDLE
_kernel32.OpenProcess.restype = HANDLE

_JOB_BASIC_ACCOUNTING = 1
_JOB_EXTENDED_LIMITS = 9
_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_TERMINATE = 0x0001
_PROCESS_SET_QUOTA = 0x0100
_PROCESS_SUSPEND_RESUME = 0x0800
_PIPE_LOCAL_INFORMATION = 24
_PIPE_DISCONNECTED = 1
_PIPE_CLOSING = 4
_STD_INPUT_HANDLE = -10


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("time_limits", c_int64 * 2),
        ("flags", DWORD),
        ("working_set_limits", c_size_t * 2),
        ("process_limit", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io_counters", c_int64 * 6), ("memory", c_size_t * 4))


class _Accounting(ctypes.Structure):
    _fields_ = (("times", c_int64 * 4), ("page_faults", DWORD), ("total", DWORD), ("active", DWORD), ("ended", DWORD))


class _PipeInformation(ctypes.Structure):
    _fields_ = (("settings_and_quotas", DWORD * 8), ("state", DWORD), ("end", DWORD))


class Job:
    """A Job Object that ends its members when it is closed. What a member starts is a member, and cannot leave.

    Raises:
        OSError: Windows refuses to make one.
    """

    def __init__(self) -> None:
        self._handle = HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        limits = _ExtendedLimits()
        limits.basic.flags = _KILL_ON_JOB_CLOSE
        _checked(_kernel32.SetInformationJobObject(self._handle, _JOB_EXTENDED_LIMITS, byref(limits), sizeof(limits)))

    def add(self, pid: int) -> None:
        with _opened(pid, _PROCESS_SET_QUOTA | _PROCESS_TERMINATE) as process:
            _checked(_kernel32.AssignProcessToJobObject(self._handle, process))

    def has_members(self) -> bool:
        if not self._handle:  # Windows would answer for the job that we are in ourselves
            return False
        counts = _Accounting()
        _kernel32.QueryInformationJobObject(self._handle, _JOB_BASIC_ACCOUNTING, byref(counts), sizeof(counts), None)
        return bool(counts.active)

    def terminate(self) -> None:
        if self._handle:
            _kernel32.TerminateJobObject(self._handle, 1)

    def close(self) -> None:
        handle, self._handle = self._handle, HANDLE()
        if handle:
            _kernel32.CloseHandle(handle)


def resume(pid: int) -> None:
    """Let a process that was created suspended run. ResumeThread would need a handle that Popen has closed."""
    with _opened(pid, _PROCESS_SUSPEND_RESUME) as process:
        status = _ntdll.NtResumeProcess(process)
    if status < 0:
        raise ctypes.WinError(_ntdll.RtlNtStatusToDosError(status))


def is_pipe_closed(descriptor: int) -> bool:
    """Whether it is a pipe whose other end has closed, even with bytes still unread. It may wait for a pending read."""
    handle, outcome, pipe = HANDLE(msvcrt.get_osfhandle(descriptor)), (c_size_t * 2)(), _PipeInformation()
    status = _ntdll.NtQueryInformationFile(handle, byref(outcome), byref(pipe), sizeof(pipe), _PIPE_LOCAL_INFORMATION)
    return status >= 0 and pipe.state in (_PIPE_DISCONNECTED, _PIPE_CLOSING)


def set_standard_handle(descriptor: int) -> None:
    """Make the process's standard handle the one behind descriptor 0, 1 or 2."""
    _checked(_kernel32.SetStdHandle(_STD_INPUT_HANDLE - descriptor, HANDLE(msvcrt.get_osfhandle(descriptor))))


@contextmanager
def _opened(pid: int, access: int) -> Iterator[HANDLE]:
    process = HANDLE(_checked(_kernel32.OpenProcess(access, False, pid)))
    try:
        yield process
    finally:
        _kernel32.CloseHandle(process)


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
