"""Puts a Dunlin client in the place of Dask's scheduler of processes."""

import dask.base
import dask.multiprocessing
import dunlin


def get(graph, keys, initializer=None, **options):
    initializer = initializer or dask.config.get("multiprocessing.initializer", None)
    with dunlin.Client(initializer=initializer) as client:
        return client(graph, keys, **options)


dask.multiprocessing.get = get
dask.base.named_schedulers.update(processes=get, multiprocessing=get)
