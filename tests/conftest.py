import os
import signal

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Read when the kernels are defined.

# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def triton_backend():
    """The Triton kernels and their device: the GPU if there is one, else the CPU through the sanitized interpreter."""
    pytest.importorskip("triton", reason="Triton is only built for Linux")
    from stream_sr.kernels import cuda
    from tests.sanitizer import sanitized

    if torch.cuda.is_available():
        yield cuda, torch.device("cuda")
    else:
        with sanitized():
            yield cuda, torch.device("cpu")
