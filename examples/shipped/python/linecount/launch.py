"""The console script: python -m linecount, under the rules that are installed with it."""
import os
import sys
from pathlib import Path


def main():
    rules = Path(__file__).with_name("rules.sf.hcl")
    python = os.path.realpath(sys.executable)  # the rules say where the package is, so a virtual environment is not needed
    os.execvp("sandform", ["sandform", "run", f"-config={rules}", f"-var=python={sys.base_prefix}",
                           "--", python, "-P", "-m", __package__, *sys.argv[1:]])
