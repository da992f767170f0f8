"""`python -m benchmarks.speed [--again] [PART...]` measures what is not recorded yet, and writes the page.

Each part has a process of its own, because some of them pin themselves to a core. Run nothing else meanwhile.
"""

import subprocess
import sys

from benchmarks.ledger import Ledger
from benchmarks.speed.page import write_page

PARTS = ("updates", "throughput", "ingest", "races", "scaling")

for part in [word for word in sys.argv[1:] if word != "--again"] or PARTS:
    if "--again" in sys.argv:
        Ledger(part).path.unlink(missing_ok=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.speed.{part}"], check=True)
if not any(word in PARTS for word in sys.argv):
    write_page()
