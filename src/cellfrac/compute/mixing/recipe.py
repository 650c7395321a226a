"""What goes into a mixture."""

from __future__ import annotations

from dataclasses import dataclass

from cellfrac.errors import InputError

WHOLE_TRANSCRIPTOME = 28_867


@dataclass(frozen=True)
class Recipe:
    """Spreads are standard deviations of a natural logarithm; 0 turns an effect off."""

    name: str
    cells: tuple[int, int]  # in a bulk mixture
    markers: bool = False  # keep informative genes, not the whole transcriptome
    normalise_cells: bool = False
    by_tissue: bool = False  # else `types` types of the whole corpus, each as likely as any other
    types: tuple[int, int] = (1, 32)
    # The rest applies only with `by_tissue`.
    one_donor: float = 0.0  # share of mixtures that keep to one donor where they can
    strangers: float = 0.0  # share of mixtures with types from other tissues
    spots: float = 0.0  # share of mixtures of 2 to 30 cells
    single_cells: float = 0.0
    size_spread: float = 0.0  # of each type's RNA per cell
    state_spread: float = 0.0  # of each gene within each type
    ambient: float = 0.0  # the most RNA that leaks from the tissue into a spot or cell
    platform_spread: float = 0.0  # of each gene, at most
    tilt_spread: float = 0.0  # of the powers of a gene's length and of its level, by which protocols favour it
    background: float = 0.0  # the most RNA, as a share, that a silent gene typically shows in bulk
    arrays: float = 0.0  # share of bulk mixtures with a microarray's background and compression
    shallow: float = 0.0  # share of mixtures resampled at a low depth
    missing: float = 0.0  # share of mixtures that lose genes


RECIPES = {
    "default": Recipe(
        "default",
        cells=(100, 10_000),
        markers=True,
        by_tissue=True,
        one_donor=0.4,
        strangers=0.2,
        spots=0.08,
        single_cells=0.15,
        size_spread=0.3,
        state_spread=0.4,
        ambient=0.15,
        platform_spread=1.2,
        tilt_spread=0.25,
        background=1e-5,
        arrays=0.2,
        shallow=0.2,
        missing=0.4,
    ),
    "unicell": Recipe("unicell", cells=(1, 10_000), normalise_cells=True),
}
# Plain sums of one study's counts: the same test whatever a model was trained on.
TEST_RECIPE = Recipe("test", cells=(100, 1000), types=(4, 32))


def get_recipe(recipe: str | Recipe) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if recipe.lower() not in RECIPES:
        raise InputError(f"There is no recipe {recipe!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[recipe.lower()]
