#!/bin/sh
# Runs inside an image: what a job needs must work for an ordinary user who can write only to /tmp.
set -eu

fail() {
    echo "$0: $*" >&2
    exit 1
}
[ "$(id -u)" != 0 ] || fail "this must not run as root"
for folder in / /opt/venv "$HOME"; do
    [ ! -w "$folder" ] || fail "$folder must be read-only for this check"
done

work=$(mktemp -d -p /tmp)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Triton builds its launchers in this way, which needs the compiler, the headers and its cache, but no GPU.
python - <<'PYTHON'
import torch
from triton.runtime.build import compile_module_from_src

SOURCE = """#include <Python.h>
static PyModuleDef probe = {PyModuleDef_HEAD_INIT, "probe"};
PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&probe); }
"""
print(f"torch {torch.__version__}; Triton built {compile_module_from_src(SOURCE, 'probe').__file__}")
PYTHON

mpirun -n 3 gecnn evolve quick --evaluations 12 --epochs 1 --retrain 1 \
    --set data.train_images=500 --set final.finalists=1 --set final.epochs=1
echo "the image works for user $(id -u)"
