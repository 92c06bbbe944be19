import subprocess
import sys

import pytest

from tests.running import work

# DuckDB takes a process for Jupyter when IPython has a kernel in its configuration.
IN_JUPYTER_WITHOUT_WIDGETS = """
import sys
from types import SimpleNamespace
kernel = SimpleNamespace(config={"IPKernelApp": {}})
sys.modules.update(IPython=SimpleNamespace(get_ipython=lambda: kernel), ipywidgets=None)
from memtrial import open_trial
trial = open_trial("t")
trial.write_report(trial.summary())
"""


@pytest.mark.slow
def test_a_trial_opens_under_jupyter_without_ipywidgets():
    work()
    subprocess.run([sys.executable, "-P", "-c", IN_JUPYTER_WITHOUT_WIDGETS], check=True)
