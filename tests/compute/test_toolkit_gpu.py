import numpy as np
import pytest

from cellfrac.compute import integration
from cellfrac.compute.backend import gpu_count
from cellfrac.compute.toolkit import toolkit_for
from tests import synthetic


@pytest.mark.skipif(not gpu_count(), reason="no GPU")
def test_the_gpu_finds_the_cpus_clusters():
    from sklearn.metrics import adjusted_rand_score

    counts = synthetic.study(synthetic.profiles(), cells=200).rows()
    samples = np.arange(800) % 2
    cpu, gpu = (integration.embed_study(counts, [counts], samples, toolkit_for(name)) for name in ("cpu", "gpu"))
    assert adjusted_rand_score(cpu["leiden"], gpu["leiden"]) > 0.95
    assert {name: array.shape[1:] for name, array in gpu.items()} == {name: a.shape[1:] for name, a in cpu.items()}
