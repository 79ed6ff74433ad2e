"""Usage: run_cases.py FOLDER MODULE.CASE...

Calls each case, and writes what it returned or raised to FOLDER/<interpreter>.jsonl, or to
FOLDER/stock.jsonl under the python command. FOLDER also holds the libraries that cases load.
"""

import importlib
import json
import os
import sys
import traceback
from pathlib import Path

folder = Path(sys.argv[1])
name = os.environ.get("PYPLEX_INTERPRETER", "stock")
with open(folder / f"{name}.jsonl", "w") as report:
    for case in sys.argv[2:]:
        module, function = case.split(".")
        try:
            outcome = {"result": getattr(importlib.import_module(module), function)()}
        except Exception:
            outcome = {"error": traceback.format_exc()}
        print(json.dumps([case, outcome]), file=report, flush=True)
