import os
from pathlib import Path

import pytest
from record import ROOT
from trial import Trial


@pytest.fixture(scope="session")
def trial_of(tmp_path_factory):
    binary = Path(os.environ.get("BITPRESS", ROOT / "build" / "bin" / "bitpress")).resolve()
    return lambda model: Trial(binary, model, tmp_path_factory.mktemp("family"))
