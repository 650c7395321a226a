import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.text import Text
from scipy import stats

from cellfrac import pl
from cellfrac.api.compare import compare
from cellfrac.errors import InputError
from tests import synthetic
from tests.report import examples

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def texts(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def colours_at(figure, ax, *places):
    """What is painted at these places of the data."""
    drawn = FigureCanvasAgg(figure)
    drawn.draw()
    pixels = np.asarray(drawn.buffer_rgba())[::-1]
    return [to_hex(pixels[int(y), int(x)] / 255) for x, y in ax.transData.transform(places)]


def brightness(colour):
    return sum(to_rgb(colour))


def test_bars_are_stacked_in_the_types_colours_and_have_their_intervals():
    result = examples.result(4)
    figure = pl.composition(result, types=["NK", "B"])
    nk, b = result.fractions.loc["s2", ["NK", "B"]]
    painted = colours_at(figure, figure.axes[0], (2, nk / 2), (2, nk + b / 2), (1, 0.5))
    assert painted == [pl.colour_of("NK"), pl.colour_of("B"), "#ffffff"]
    np.testing.assert_allclose(figure.axes[2].collections[-1].get_segments()[2], [[2, 0.8 * b], [2, 1.2 * b]])
    assert {"other (4 types)", "poor fit", "failed"} <= set(texts(figure))


def test_types_that_share_a_colour_differ_in_hatching():
    figure = pl.composition(examples.result(4, ["CD4 T", "neuron"]), intervals=False)
    first, second = figure.axes[0].collections[:2]
    assert pl.colour_of("CD4 T") == pl.colour_of("neuron")
    assert first.get_hatch() != second.get_hatch()


def test_groups_sort_the_bars_by_name_not_by_position():
    groups = pd.Series({"s3": "a", "s0": "b", "s1": "a", "s2": "b"})
    figure = pl.composition(examples.result(4).fractions, groups=groups)
    assert [name.get_text() for name in figure.axes[0].get_xticklabels()] == ["s1", "s3", "s0", "s2"]


def test_spots_lie_on_their_pixels_of_the_image():
    image = np.zeros((100, 100, 3))
    image[:50] = (1, 0, 0)
    places = np.array([[x, y] for x in (100, 500, 900) for y in (100, 500, 900)])
    table = pd.DataFrame({"B": places[:, 1] == 100, "NK": places[:, 1] > 100}, dtype=float)
    options = {"coordinates": places, "image": image, "image_scale": 0.1}
    figure = pl.spatial(table, dominant=True, **options)
    assert colours_at(figure, figure.axes[0], (10, 10), (10, 90)) == ["#ff0000", "#000000"]
    assert colours_at(figure, figure.axes[1], (10, 10), (10, 90)) == [pl.colour_of("B"), pl.colour_of("NK")]
    assert figure.axes[1].yaxis_inverted()
    figure = pl.spatial(table, types="B", **options)
    rich, poor = colours_at(figure, figure.axes[0], (10, 10), (10, 90))
    assert brightness(rich) < brightness(poor) - 1


def test_a_large_slide_is_thinned_in_place():
    places = np.indices((200, 200)).reshape(2, -1).T
    table = pd.DataFrame({"B": places[:, 0] < 50, "NK": places[:, 0] >= 50}, dtype=float)
    figure = pl.spatial(table, coordinates=places, dominant=True)
    assert len(figure.axes[0].collections[0].get_offsets()) < len(places)
    assert "B  25.0%" in texts(figure)
    assert colours_at(figure, figure.axes[0], (25, 99), (150, 99)) == [pl.colour_of("B"), pl.colour_of("NK")]


def test_an_embedding_takes_labels_numbers_or_fractions():
    cells = examples.annotation()
    assert {"B", "B  33.3%", "unassigned  1.1%"} <= set(texts(pl.embedding(cells)))
    spots = pl.embedding(cells.coordinates, cells.probabilities, types="B").axes[0].collections[0]
    rich = spots.get_offsets()[spots.get_array() == 1]
    assert set(map(tuple, rich)) == set(map(tuple, cells.coordinates[2::3]))
    assert pl.embedding(cells.coordinates, np.linspace(-2, 3, 90)).axes[0].collections[0].get_clim() == (-2, 3)


def test_a_heat_map_clusters_and_keeps_names_with_their_values():
    table = pd.DataFrame({"x": [9, 1, 8, 2], "y": [0, 7, 1, 6], "z": [8, 0, 9, 1]}, index=list("abcd"))
    ax = pl.heat_map(table).axes[0]
    rows, columns = ([name.get_text() for name in names] for names in (ax.get_yticklabels(), ax.get_xticklabels()))
    np.testing.assert_array_equal(ax.images[0].get_array(), table.loc[rows, columns])
    assert set(rows[:2]) in ({"a", "c"}, {"b", "d"})
    means = pl.heat_map(table, groups=list("ppqq"), cluster=False).axes[0].images[0].get_array()
    np.testing.assert_allclose(means, [[5, 3.5, 4], [5, 3.5, 5]])
    assert pl.heat_map(examples.result(5000)).axes[0].images[0].get_array().shape == (240, 7)


def test_groups_and_effects_show_the_tables_figures():
    fractions = examples.result(40, examples.BLOOD[:2]).fractions.dropna()
    stage = pd.qcut(fractions["CD8 T"], 3, labels=False).rename("stage")
    trend = compare(fractions, stage, by="stage")
    rho, q_value = stats.spearmanr(stage, fractions["CD8 T"])[0], trend.table.loc["CD8 T", "q_value"]
    assert any(text.endswith(f"= {rho:.2f}, q = {q_value:.2g}") for text in texts(pl.groups(trend, types="CD8 T")))
    grouped = compare(fractions, stage, by="stage", groups=True)
    pairs = grouped.contrasts.loc["CD8 T"].set_index("contrast")
    assert f"q = {pairs.loc['2 vs 0', 'q_value']:.2g}" in texts(pl.groups(grouped, types="CD8 T"))
    interval = pl.effects(grouped, types="CD8 T").axes[1].collections[0].get_segments()[0][:, 0]
    assert list(interval) == pytest.approx(list(pairs.loc["2 vs 0", ["lower", "upper"]]))


def test_estimates_are_matched_with_the_truth_by_name():
    truth = pd.DataFrame({"B": [20, 60], "NK": [80, 40]}, ["u", "v"])
    estimate = pd.DataFrame({"NK": [0.5, 0.7], "B": [0.5, 0.3]}, ["v", "u"])
    figure = pl.against_truth(estimate, truth, types="B", by_type=True)
    assert sorted(figure.axes[0].collections[0].get_offsets().tolist()) == [[0.2, 0.3], [0.6, 0.5]]
    assert any(text.startswith("RMSE 0.100") for text in texts(pl.against_truth(estimate, truth)))


def test_attributions_lead_with_the_marker():
    explanation = examples.explanation()
    ax = pl.attributions(explanation, types="CD8 T", genes=3).axes[0]
    assert ax.get_yticklabels()[-1].get_text() == "marks CD8 T"
    assert {"marks CD4 T", "marks CD8 T"} <= set(texts(pl.attribution_map(explanation, genes=2)))


def test_reference_diagnostics_count_cells_and_find_markers():
    figure = pl.reference_diagnostics(synthetic.study(synthetic.profiles(3), cells=37))
    assert texts(figure).count("37") == 3
    genes = [int(name.get_text().removeprefix("gene")) for name in figure.axes[-1].get_xticklabels()]
    assert [gene // 40 for gene in genes] == [0] * 6 + [1] * 6 + [2] * 6


def test_training_curves_pair_each_figure_with_its_held_out_one():
    figure = pl.training_curves([{"loss": 3.0, "val_loss": 4.0}, {"loss": 1.0, "val_loss": 2.0}])
    (ax,) = figure.axes
    assert {line.get_label(): list(line.get_ydata()) for line in ax.lines} == {"training": [3, 1], "held out": [4, 2]}


def test_hostile_names_are_drawn_as_text_and_settings_are_left_alone():
    before = dict(matplotlib.rcParams)
    names = examples.HOSTILE
    result = examples.result(7, names, names, coordinates=np.arange(14).reshape(7, 2))
    for figure in (pl.composition(result, intervals=False), pl.heat_map(result), pl.spatial(result, dominant=True)):
        assert max(map(len, texts(figure))) < 50
    assert {r"\$\frac{a\$", "_hidden", "x y z"} <= set(texts(pl.composition(result, intervals=False)))
    assert dict(matplotlib.rcParams) == before


def test_what_cannot_be_drawn_is_refused():
    result = examples.result(4)
    for draw, message in (
        (lambda: pl.spatial(result), "no coordinates"),
        (lambda: pl.composition(result, types="beta"), "no type 'beta'.*CD4 T"),
        (lambda: pl.composition(result, groups=["a"]), "1 labels for 4 rows"),
        (lambda: pl.embedding(np.zeros((3, 2)), result), "4 rows by 2"),
        (lambda: pl.heat_map(result.fractions * np.nan), "nothing to draw"),
        (lambda: pl.training_curves([]), "no training history"),
    ):
        with pytest.raises(InputError, match=message):
            draw()
