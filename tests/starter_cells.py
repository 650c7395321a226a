"""Made-up cells of the types that the starter model knows."""

import pandas as pd

from cellfrac.model.registry import load_model

BLOOD = ["B", "NK", "classical monocyte", "platelet"]


def starter_profiles(types):
    """Genes by types, on the model's own genes and a tenth of the others."""
    model = load_model("starter")
    table = pd.DataFrame(model.profiles.T, model.profile_genes, list(model.terms))[types].fillna(0)
    table = pd.concat(
        [table.loc[table.index.intersection(model.genes)], table.drop(model.genes, errors="ignore")[::10]]
    )
    return table / table.sum()
