import os

import psutil
import pytest

from cellfrac.compute.cluster import connect
from cellfrac.errors import InputError


def listening():
    return {link.laddr for link in psutil.Process().net_connections() if link.status == psutil.CONN_LISTEN}


def test_the_local_cluster_works_in_this_process_and_takes_no_tasks_from_the_network():
    before = listening()
    with connect(workers=3) as client:
        assert client.submit(os.getpid).result() == os.getpid()
        assert list(client.nthreads().values()) == [3]
        assert client.scheduler.address.startswith("inproc://")
        assert {address.ip for address in listening() - before} <= {"127.0.0.1"}


def test_an_address_that_is_not_a_schedulers_is_named():
    with pytest.raises(InputError, match="No Dask scheduler answers at pigeon://loft"), connect("pigeon://loft"):
        pass
