import re
import sys
from pathlib import Path

import pytest

from gecnn.training import kernels
from tests.support import gecnn


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_in_bfloat16(capability, tmp_path):
    script = [sys.executable, Path(__file__).with_name("compile_kernels.py")]
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    output = gecnn(capability, cwd=tmp_path, env=environment, program=script).stdout
    built = {(name, pool) for name, pool, size in map(str.split, output.splitlines()) if int(size) > 0}
    source = "".join(path.read_text() for path in Path(kernels.__file__).parent.glob("*.py"))
    assert {name for name, _ in built} == set(re.findall(r"def (\w+_kernel)\(", source))
    assert {(f"{way}_kernel", pool) for way in ("forward", "backward") for pool in "012"} <= built
