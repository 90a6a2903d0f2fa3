"""On the PYTHONPATH of a run, this strikes at the Nth change that any of its processes makes under
a folder. FAULT is "FOLDER:LOG:N:WHAT", and WHAT is kill, kill-driver, full, interrupt or hang.

The log gets a letter for each change: d in the driver and w in a worker, capital for a write.
"""

import errno
import os
import signal
import sys
import time

folder, log, nth, what = os.environ["FAULT"].split(":")
driver = int(os.environ.setdefault("FAULT_DRIVER", str(os.getpid())))


def strike(event, arguments):
    writes = event == "open" and isinstance(arguments[1], str) and "w" in arguments[1]
    if not writes and event not in ("os.rename", "os.link", "os.remove"):
        return
    path = str(arguments[1 if event in ("os.rename", "os.link") else 0])
    if not path.startswith(folder) or (what == "full" and not writes):
        return
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    letter = b"d" if os.getpid() == driver else b"w"
    os.write(descriptor, letter.upper() if writes else letter)
    count = os.lseek(descriptor, 0, os.SEEK_CUR)
    os.close(descriptor)
    if what == "full" and count >= int(nth):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
    if count == int(nth):
        if what == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if what != "hang":
            os.kill(driver, signal.SIGINT if what == "interrupt" else signal.SIGKILL)
        if os.getpid() != driver:
            time.sleep(600)


sys.addaudithook(strike)
