"""A trainer is no rank of the job that started it."""

from tests import jobs
from tests.jobs import under_mpi
from tests.support import mpich

site = jobs.site  # a fixture


@under_mpi
def test_a_fitness_function_that_imports_mpi4py_gets_a_world_of_one(site, launch):
    site.finish(site.score(["mpi"], launcher=launch(2)), seconds=60)
    assert site.results()["mpi"].fitness == 1


def test_a_fitness_function_may_run_a_search_of_its_own(site):
    site.finish(site.score(["nested"], launcher=mpich(2)), seconds=60)
    assert site.results()["nested"].fitness == len("abc")


def test_a_script_may_initialise_mpi_before_it_calls_gecnn(site):
    env = site.inject("from mpi4py import MPI", "'scored_search' in ' '.join(sys.orig_argv[:2]) or trainer")
    site.finish(site.score(["a", "bb"], launcher=mpich(2), env=env), seconds=60)
    assert site.results()["bb"].fitness == 2
