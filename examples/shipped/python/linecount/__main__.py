"""Counts the lines of a file."""
import sys

with open(sys.argv[1], "rb") as file:
    print(sum(1 for _ in file))
