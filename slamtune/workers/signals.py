"""Graceful shutdown on SIGTERM, and on the signals that Slurm sends to a submitit job."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial


class JobRequeued(SystemExit):
    """submitit has requeued the job. It must exit without a result, or the launcher would also replace it."""


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Raise SystemExit on SIGTERM, so that clean-up code runs. Keep an existing handler, such as submitit's."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda signal_number, frame: sys.exit(128 + signal_number))
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield


@contextmanager
def wrap_submitit_handlers() -> Iterator[None]:
    """Let submitit's handlers decide on requeueing, but convert their exceptions to interruptions, not trial errors."""
    with ExitStack() as stack:
        for number in (getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)):
            if callable(handler := signal.getsignal(number)) and handler.__module__.startswith("submitit."):
                stack.callback(signal.signal, number, signal.signal(number, partial(_call_handler, handler)))
        yield


def _call_handler(handler: Callable[..., object], *arguments: object) -> None:
    try:
        handler(*arguments)
    except SystemExit as requeued:
        raise JobRequeued(requeued.code) from None
    except Exception:  # the job reached its time limit, and the launcher will replace it
        raise KeyboardInterrupt from None
