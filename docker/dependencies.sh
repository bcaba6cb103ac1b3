#!/bin/sh
# Installs what Audition needs into /opt/audition, at the lock's versions: dependencies.sh [EXTRA]...
# Audition itself is a later, small layer, so that a node pulls these gigabytes only when they change.
#
# With TORCH_INDEX_URL set, torch comes from that index and the rest from pip's own.
set -eu
cd "$(dirname "$0")"
python=/opt/audition/bin/python

[ -x $python ] || python3 -m venv /opt/audition
$python - "$@" >requirements.txt <<'END'
import sys, tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
extras = (each for name in sys.argv[1:] for each in project["optional-dependencies"][name])
print(*project["dependencies"], *extras, sep="\n")
END
install() { $python -m pip install --no-cache-dir --constraint requirements.lock "$@"; }
if [ -n "${TORCH_INDEX_URL:-}" ]; then
  install --no-deps --index-url "$TORCH_INDEX_URL" torch
fi
install --requirement requirements.txt
