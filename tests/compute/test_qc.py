import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cellfrac.compute import qc
from cellfrac.errors import InputError
from cellfrac.storage.read import read_dataset


def cells(count, depth, mitochondrial=0.03, seed=0):
    rng = np.random.default_rng(seed)
    total = depth * rng.lognormal(0, 0.25, count)
    return qc.Figures(total, (10 * total**0.6).astype(int), mitochondrial * rng.lognormal(0, 0.15, count))


def reasons(parts, groups=None, **options):
    figures = qc.join_figures(parts)
    groups = np.repeat(groups or [0] * len(parts), [len(part.total) for part in parts])
    verdicts, _ = qc.judge(figures, groups, **{"measured_genes": 20_000, "is_counts": True, **options})
    ends = np.cumsum([len(part.total) for part in parts])[:-1]
    return [{qc.REASONS[verdict] for verdict in some} for some in np.split(verdicts, ends)]


def test_figures_equal_plain_sums():
    table = pd.DataFrame([[4, 0, 1, 5], [0, 0, 0, 0], [0, 2, 0, 6]], columns=["MT-CO1", "mt-Nd1", "MTOR", "ACTB"])
    figures = qc.cell_figures(sparse.csr_matrix(table.to_numpy(np.float32)), qc.is_mitochondrial(table.columns))
    assert [list(figure) for figure in figures] == [[10, 0, 8], [3, 0, 2], [0.4, 0, 0.25]]


@pytest.mark.parametrize("depth", [3_000, 800_000])
def test_limits_follow_the_study(depth):
    parts = [cells(900, depth), cells(20, depth / 12), cells(20, depth, mitochondrial=0.5)]
    good, shallow, dying = reasons(parts)
    assert (good, dying) == ({""}, {"mitochondrial"})
    assert shallow <= {"few genes", "few counts"}


def test_a_type_that_is_small_or_rich_in_mitochondria_stays():
    parts = [cells(900, 6000), cells(60, 500), cells(60, 6000, mitochondrial=0.4), cells(2, 6000, mitochondrial=0.95)]
    assert reasons(parts, [0, 1, 2, 2]) == [{""}, {""}, {""}, {"mitochondrial"}]


def test_empty_droplets_fail_even_when_they_are_most_barcodes():
    good, soup, empty = reasons([cells(500, 5000), cells(3000, 90), cells(20_000, 3)], [-1, -1, -1])
    assert good == {""}
    assert "" not in soup | empty


def test_the_papers_limits_are_presets():
    parts = [cells(500, 1500, 0.01), cells(9, 80), cells(9, 40_000), cells(9, 1500, 0.4)]
    for preset in ("unicell", "sccaf-d"):
        assert reasons(parts, preset=preset)[1:] == [{"few counts"}, {"many counts"}, {"mitochondrial"}]
    assert reasons(parts, preset="none") == [{""}] * 4
    with pytest.raises(InputError, match="adaptive, unicell"):
        reasons(parts, preset="strict")


def test_a_smart_seq_study_passes_where_a_fixed_limit_takes_it_all(shared):
    study = read_dataset(shared / "data/cells/pancreas_segerstolpe2016.h5ad", kind="cells")
    figures = qc.cell_figures(sparse.csr_matrix(study.rows()), qc.is_mitochondrial(study.genes))
    groups, facts = pd.factorize(study.obs["label"])[0], {"measured_genes": len(study.genes), "is_counts": True}
    assert (qc.judge(figures, groups, **facts)[0] == 0).mean() > 0.95
    assert (qc.judge(figures, groups, preset="sccaf-d", **facts)[0] == 0).mean() < 0.2
