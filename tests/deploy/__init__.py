import sys

from harness import ROOT

sys.path.append(str(ROOT))  # For scripts.lib.
