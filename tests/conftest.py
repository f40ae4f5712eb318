import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from gecnn.cluster.placement import visible_gpus

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.pop("GECNN_DATA", None)
GPU = bool(visible_gpus())
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_modifyitems(config, items):
    if not GPU:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


def require(present, what):
    """Skip for want of something that CI always has; there, fail."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def shared():
    require(SHARED.is_dir(), "the maintainers' reference cases and data, beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def real_data(shared, tmp_path_factory):
    """A folder with MNIST and CIFAR-10 as their publishers ship them."""
    folder = tmp_path_factory.mktemp("data")
    subprocess.run([sys.executable, shared / "data/unpack.py", folder], check=True)
    return folder
