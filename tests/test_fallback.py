"""A supervisor with real trainer processes, whose GPU is the stand-in."""

from contextlib import closing
from pathlib import Path

from gecnn.cluster.messages import Finished, Notice, Retired, Start
from gecnn.cluster.supervisor import Supervisor
from gecnn.records import Outcome
from tests import jobs
from tests.trainers import make_setup, new_job, patterns

site = jobs.site  # fixture
FAULTY_GPU = f"""
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import pytest
from tests.mock_cuda import MockCuda
from gecnn.training import kernel_check, paper
MockCuda().install(pytest.MonkeyPatch(), kernels=True)
kernel_check.compare_kernel = lambda *_: signal.raise_signal(signal.SIGSEGV)
learner, step = paper.PaperLearner, paper.PaperLearner.step
learner.step = lambda self, batch: (step(self, batch), "7" in self.network.text and self.steps.item())
"""


def test_each_crash_costs_only_the_feature_that_was_being_tried(site, monkeypatch):
    for name, value in site.inject(FAULTY_GPU, "trainer").items():
        monkeypatch.setenv(name, value)
    news = []

    def settled():
        news.extend(supervisor.poll())
        return sum(isinstance(each, Finished) for each in news) == 2 or Retired in map(type, news)

    with closing(Supervisor()) as supervisor:
        supervisor.handle(Start(make_setup(site.folder, splits=[patterns(40, 0)] * 3), "0"))
        for key, text in enumerate(["Dense 7, Dense 4", "Dense 4"]):
            supervisor.handle(new_job(key, text, 0, 1))
        jobs.until(settled, "both results")
    results = [(each.result.outcome, each.result.platform) for each in news if isinstance(each, Finished)]
    assert results == [(Outcome.OK, "Mock GPU, without Triton kernels")] * 2
    kernels, graph = (each.text for each in news if isinstance(each, Notice))
    assert kernels.endswith("Triton kernels, which is slower: their check crashed: Segmentation fault")
    assert "a CUDA graph for Dense 7" in graph and "stream is capturing" in graph
