"""From gcost's CSV: the bytes that each kernel moves, and the most that are alive."""

import csv
import sys

rows = list(csv.DictReader(sys.stdin))
print("kernels:", *(row["bytes_moved"] for row in rows if float(row["time_us"] or 0) > 0))
print("peak:", max(int(row["alive_bytes"]) for row in rows))
