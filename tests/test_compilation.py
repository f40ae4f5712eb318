import json
import re
import sys
from pathlib import Path

import pytest

from gecnn.training import kernels
from tests.support import gecnn


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_in_bfloat16_and_without_wgmma(capability, tmp_path):
    script = [sys.executable, Path(__file__).with_name("compile_kernels.py")]
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    output = gecnn(capability, cwd=tmp_path, env=environment, program=script).stdout
    programs = [json.loads(line) for line in output.splitlines()]
    built = {(program["name"], program.get("POOL")) for program in programs}
    source = "".join(path.read_text() for path in Path(kernels.__file__).parent.glob("*.py"))
    assert {name for name, _ in built} == set(re.findall(r"def (\w+_kernel)\(", source))
    assert {(f"{way}_kernel", pool) for way in ("forward", "backward") for pool in range(3)} <= built
    stems = {(p["LANES"], p["BACKWARD"]): p["products"] for p in programs if p["name"] == "stem_kernel"}
    assert stems == {(lanes, backward): ["mma"] for lanes in (16, 32, 64, 128) for backward in (False, True)}
