"""Prints the wall and CPU seconds that reading takes, start-up left out: READER FILE..."""

import csv
import sys
import time
from pathlib import Path

reader = getattr(csv, sys.argv[1])
wall, cpu = time.perf_counter(), time.process_time()
for name in sys.argv[2:]:
    with Path(name).open(newline="") as file:
        for _ in reader(file):
            pass
print(time.perf_counter() - wall, time.process_time() - cpu)
