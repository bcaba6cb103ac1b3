#!/bin/sh
# Every image's install step: install.sh SOURCE VENV [EXTRAS], with the versions of the lock.
# With TORCH_INDEX_URL set, torch comes from that index and the rest from pip's own.
set -eu
source=$1 venv=$2 extras=${3:+[$3]}

python3 -m venv "$venv"
install() {
  "$venv/bin/pip" install --no-cache-dir --constraint "$source/requirements.lock" "$@"
}
if [ -n "${TORCH_INDEX_URL:-}" ]; then
  install --no-deps --index-url "$TORCH_INDEX_URL" torch
fi
install "$source$extras"
"$venv/bin/pip" check
"$venv/bin/audition" --version
