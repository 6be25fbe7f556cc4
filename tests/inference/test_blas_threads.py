from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from survquant.kernels import blas


def threads():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    blas._libraries.cache_clear()  # other tests may have loaded another BLAS since
    before = threads()
    blas._set_threads([2] * len(blas._libraries()))
    yield
    blas._set_threads([max(before)] * len(blas._libraries()))


def test_any_thread_can_set_the_limit_and_any_other_lift_it(two_threads):
    with blas.single_blas_thread():
        assert threads() == {1}
    limit = blas.single_blas_thread()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit.__enter__).result()
        assert threads() == {1}
        limit.__exit__(None, None, None)
        assert threads() == {2}
