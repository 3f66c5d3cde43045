"""Prints the milliseconds that parse() takes for a log that DAGE_SEED makes up."""

import os
import random
import time

from logs import parse

pick = random.Random(os.environ.get("DAGE_SEED")).randrange
lines = [f"2025-03-{pick(10, 29)}T12:{pick(10, 60)}:00 /page/{pick(40)} 200" for _ in range(1200)]
text = "\n".join(lines)
parse(lines[0])  # so that no import is timed

start = time.process_time()
parse(text)
print(1000 * (time.process_time() - start))
