"""The signals that ask a program to end."""

import signal


def ending_signals() -> list[signal.Signals]:
    """SIGTERM, and a closed terminal's SIGHUP where there is one and `nohup` has not turned it off."""
    hang_up = [each for each in signal.Signals if each.name == "SIGHUP" and signal.getsignal(each) != signal.SIG_IGN]
    return [signal.SIGTERM, *hang_up]
