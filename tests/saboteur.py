"""`python saboteur.py VICTIM SEED BYTES ...` is `gossipnet ...` with one SIGKILL in its course.

The moment is drawn from the seed: soon after a share of BYTES has reached out/runs, or with
BYTES = 0 during start-up. The file `struck` is made just before.
"""

import os
import random
import signal
import sys
import threading
from pathlib import Path

import psutil

from gossipnet.cli import main
from gossipnet.store import checkpoints
from gossipnet.study import driver, pool, spans

victim, chance, size = sys.argv[1], random.Random(sys.argv[2]), int(sys.argv[3])
threshold, armed = chance.uniform(0.02, 0.6) * size, True


def rows_files():
    return sorted(Path("out/runs").glob("*.rows"), key=os.path.getmtime)


def written():
    return sum(map(os.path.getsize, rows_files()))


def strike():
    Path("struck").touch()
    if victim in ("coordinator", "checkpoint"):
        os.kill(os.getpid(), signal.SIGKILL)
    family = psutil.Process().children(recursive=victim == "worker")
    chance.choice([p for p in family if not p.children()] or family).kill()


timer = threading.Timer(chance.uniform(0, 0.03) if size else chance.uniform(0.1, 0.6), strike)


def on_event(event, arguments):
    global armed
    saving = event == "os.rename" and str(arguments[1]).endswith(".checkpoint")
    if saving and timer.is_alive() and written() > 0.7 * size:
        timer.join()  # A fast machine must not finish first.
    if size:
        due = saving and written() > threshold
    else:
        due = event == "subprocess.Popen" and "gossipnet" in str(arguments[1])
    if armed and due:
        armed = False
        if victim == "checkpoint":  # Killed with the checkpoint, and a row, half written.
            os.truncate(arguments[0], chance.randrange(os.path.getsize(arguments[0])))
            for path in (Path("out/rounds.csv"), rows_files()[-1]):
                with path.open("a") as file:
                    file.write("dsgt,0,12")
            strike()
        timer.start()


pool.SLICE_SECONDS = spans.SPAN_SECONDS + 0.03  # A slice ends one span before its time.
spans.SPAN_SECONDS = driver.FLUSH_SECONDS = 0.005
spans.CHECKPOINT_SECONDS = 0.03
checkpoints.GROUP_SECONDS = 0.01
del sys.argv[1:4]
sys.addaudithook(on_event)
main()
