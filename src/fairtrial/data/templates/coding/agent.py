"""Runs the commands that AGENTS.md names, and reports the first fault that one finds."""

import json
import re
import subprocess
from pathlib import Path

for gate in re.findall(r"`fairtrial (check-\w+)`", Path("AGENTS.md").read_text()):
    report = subprocess.run(["fairtrial", gate, "--json"], capture_output=True, text=True).stdout
    if findings := json.loads(report)["findings"]:
        print(json.dumps({"failureMode": findings[0]["mode"]}))
        break
else:
    print("I found nothing wrong.")
