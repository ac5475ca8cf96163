"""sql.py DATABASE STATEMENT: runs one statement and prints its rows."""

import sqlite3
import sys

with sqlite3.connect(sys.argv[1]) as database:
    for row in database.execute(sys.argv[2]):
        print(*row)
