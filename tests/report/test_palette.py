import numpy as np
import pytest
from matplotlib.colors import to_rgb
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab

from cellfrac.report.palette import COLOURS, DARK_GREY, LIGHT_GREY, colour_of, repeats

# Machado, Oliveira and Fernandes 2009, at full severity, on linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "protan": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deutan": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.011820, 0.042940, 0.968881]],
    "tritan": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.303900]],
}


@pytest.mark.parametrize("vision", VISIONS)
def test_all_colours_differ_for_every_kind_of_vision(vision):
    linear = np.array([to_rgb(colour) for colour in (*COLOURS, LIGHT_GREY, DARK_GREY)]) ** 2.2
    seen = np.clip(linear @ np.transpose(VISIONS[vision]), 0, 1) ** (1 / 2.2)
    assert pdist(rgb2lab(seen)).min() > 10


def test_a_colour_depends_on_the_name_alone():
    # Stated values: Python's own hash differs from process to process.
    assert (colour_of("Tuft"), colour_of("Leydig cell")) == ("#999955", "#0072b2")
    assert colour_of("B") == colour_of("b_cells") == colour_of("B lymphocytes")
    assert colour_of("beta") == colour_of("type B pancreatic cell")


@pytest.mark.parametrize(
    "types",
    [
        ["CD4 T", "CD8 T", "Treg", "B", "Plasma", "NK", "Monocytes", "DC", "pDC", "Neutrophils", "Platelets"],
        ["alpha", "beta", "gamma", "delta", "acinar", "ductal", "stellate", "endothelial", "macrophage", "mast"],
        ["neurons", "astrocytes", "oligodendrocytes", "OPC", "microglia", "endothelial", "pericytes"],
        [f"cluster {number}" for number in range(20)],
    ],
)
def test_the_types_of_one_tissue_or_series_differ(types):
    assert not any(repeats(types))


def test_only_the_leftovers_are_grey():
    assert {colour_of(name) for name in ("unknown", "Unassigned")} == {LIGHT_GREY}
    assert colour_of("other (12 types)") == DARK_GREY
    assert colour_of("") in COLOURS
