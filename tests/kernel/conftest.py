import os

import pytest

from atdata import _kernel


@pytest.fixture(autouse=True)
def kernel():
    if _kernel.native is None:
        assert os.environ.get("CI") != "true", f"CI must test the kernel, but has: {_kernel.description}"
        pytest.skip("needs the compiled kernel")
