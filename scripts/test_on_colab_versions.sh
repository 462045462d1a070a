#!/usr/bin/env bash
# Builds Colab's set of libraries, checks that installing the package upgrades none of them, and runs the tests.
# Usage: scripts/test_on_colab_versions.sh [PYTEST ARGUMENTS]     PYTHON names a Python 3.13.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${PYTHON:-python3.13}" -m venv "$work/venv"
pip="$work/venv/bin/pip"
"$pip" install -q 'tensorflow==2.20.*' 'keras==3.13.*' 'tf-keras==2.20.*' 'tensorflow-probability==0.25.*' \
  'gymnasium==1.3.*' 'ale-py==0.12.*' 'numpy==2.1.*' 'protobuf==5.29.*'
"$pip" freeze | sort > "$work/before"
"$pip" install -q -e '.[test]'
"$pip" freeze | sort > "$work/after"

changed=$(comm -23 "$work/before" "$work/after")
if [ -n "$changed" ]; then
  printf 'Installing replaced these packages:\n%s\n' "$changed" >&2
  exit 1
fi
echo "Installing upgraded none of $(wc -l < "$work/before") packages."
"$work/venv/bin/pytest" "$@"
