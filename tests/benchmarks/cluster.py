"""How a CPU-bound map speeds up with Dask workers, and what a remote node costs."""

import logging
import tempfile
import time

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

import dage_nb

WORKERS = max(2, min(CPU_COUNT, 8))
ITEMS = 4 * WORKERS
STEPS = 6_000_000
EMPTY_ITEMS = 300
ROUNDS = 3


def burn(item):
    return sum(step * item % 7 for step in range(STEPS))


def nothing(item):
    return item


def measure() -> dict[str, float]:
    """Each time is the best of its rounds, on a cluster that is already up."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _cluster(1) as one,
        _cluster(WORKERS) as many,
        Client(one) as small,
        Client(many) as large,
    ):

        def dage(function, items, client=None):
            flow = dage_nb.Flow()
            executor = "dask" if client else "local"
            flow.add("map", over=list(range(items)), code=function, executor=executor)
            run = flow.run(repo_dir=folder, dask=client)
            assert run.ok, run["map"].reason
            return run["map"].value

        def dask(function, items):
            return large.gather(large.map(function, range(items), pure=False))

        for client in (small, large):
            dage(nothing, ITEMS, client)  # each worker imports dage-nb
        best = _best_times(
            here=lambda: dage(burn, ITEMS),
            one=lambda: dage(burn, ITEMS, small),
            many=lambda: dage(burn, ITEMS, large),
            dask=lambda: dask(burn, ITEMS),
        )
        empty = _best_times(many=lambda: dage(nothing, EMPTY_ITEMS, large))["many"]
    return {
        "workers": WORKERS,
        "speed_up_over_one_worker": best["one"] / best["many"],
        "speed_up_over_local_threads": best["here"] / best["many"],
        "time_over_dasks_own_map": best["many"] / best["dask"],
        "worker_ms_for_an_empty_node": 1000 * empty * WORKERS / EMPTY_ITEMS,
    }


def _cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.ERROR,
    )


def _best_times(**ways):
    times, values = {name: [] for name in ways}, []
    for _ in range(ROUNDS):
        for name, way in ways.items():
            start = time.perf_counter()
            values.append(way())
            times[name].append(time.perf_counter() - start)
    assert all(value == values[0] for value in values)
    return {name: min(seconds) for name, seconds in times.items()}
