"""A trained network. Using one needs only NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellfrac.errors import InputError
from cellfrac.model.scaling import Scaling
from cellfrac.storage import genes, units
from cellfrac.storage.arrays import read_arrays, write_arrays
from cellfrac.storage.artefacts import check_stamp, stamp
from cellfrac.storage.dataset import Dataset, Matrix, Species, dense
from cellfrac.storage.store import Store

if TYPE_CHECKING:
    import keras

KIND, FORMAT_VERSION = "model", 1
CARD, WEIGHTS = "card.json", "weights.npz"
FEWEST_GENES = 200

Layers = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, repr=False)
class Model:
    """Dense `layers` (kernel, bias), with ELU between and softmax last, that give each type's share of the RNA.

    `profiles` is types by `profile_genes`, as shares of RNA (NaN where unknown); `totals` is RNA per cell.
    """

    card: dict[str, Any]
    genes: pd.Index
    layers: Layers
    scaling: Scaling
    totals: np.ndarray
    profile_genes: pd.Index
    profiles: np.ndarray

    def __repr__(self) -> str:
        return f"cellfrac model {self.id}: {len(self.terms)} types from {len(self.genes):,} genes"

    @property
    def name(self) -> str:
        return self.card["name"]

    @property
    def version(self) -> int:
        return self.card["version"]

    @property
    def id(self) -> str:
        return f"{self.name}:{self.version}"

    @property
    def species(self) -> Species:
        return self.card["species"]

    @property
    def terms(self) -> dict[str, str | None]:
        return {name: facts["term"] for name, facts in self.card["types"].items()}

    def align(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """The `columns` and `factors` that `inputs` needs for this dataset's rows."""
        minimum = min(FEWEST_GENES, len(self.genes) // 4)
        columns = genes.match_genes(self.genes, self.species, dataset, minimum=minimum)
        return columns, units.molecule_factors(dataset.genes, dataset.species, dataset.units)

    def inputs(self, block: Matrix, columns: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The network's input. `columns` is each model gene's column in `block` or -1; `factors` has one a column."""
        return self.scaling(gather(block, columns, factors), (columns >= 0).astype(np.float32)[None])

    def hidden(self, inputs: np.ndarray) -> list[np.ndarray]:
        """Each hidden layer's activations."""
        found = []
        for kernel, bias in self.layers[:-1]:
            inputs = elu(inputs @ kernel + bias)
            found.append(inputs)
        return found

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        kernel, bias = self.layers[-1]
        return softmax((self.hidden(inputs)[-1] @ kernel + bias).astype(np.float64))

    def network(self) -> keras.Model:
        """The same function as `predict`, in Keras."""
        from cellfrac.model.network import build_network

        network = build_network(len(self.genes), [len(bias) for _, bias in self.layers], softmax=True)
        network.set_weights([array for layer in self.layers for array in layer])
        return network


def elu(values: np.ndarray) -> np.ndarray:
    return np.maximum(values, np.expm1(np.minimum(values, 0)))


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def gather(block: Matrix, columns: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """These columns of `block`, in proportion to molecules; zeros where a column is -1."""
    found = np.maximum(columns, 0)
    picked = block.take(found, axis=1) if isinstance(block, np.ndarray) else dense(block[:, found])
    return picked * (factors[found] * (columns >= 0)).astype(np.float32)


def write_model(model: Model, store: Store, folder: str, *, compact: bool = False) -> None:
    """The card goes last: without it the folder is no model. `compact` halves the weights' precision."""
    arrays = {
        "genes": model.genes.to_numpy(str),
        "levels": model.scaling.levels,
        "centre": model.scaling.centre,
        "totals": model.totals,
        "profile_genes": model.profile_genes.to_numpy(str),
        "profiles_per_100": (model.profiles * 100).astype(np.float16),
    }
    for number, (kernel, bias) in enumerate(model.layers):
        arrays |= {f"kernel_{number}": kernel.astype(np.float16) if compact else kernel, f"bias_{number}": bias}
    write_arrays(store, f"{folder}/{WEIGHTS}", arrays, compress=compact)
    store.write_json(f"{folder}/{CARD}", model.card | stamp(KIND, FORMAT_VERSION))


def read_card(store: Store, folder: str) -> dict[str, Any]:
    try:
        card = store.read_json(f"{folder}/{CARD}")
    except ValueError as error:
        raise InputError(f"{store.url(folder)}/{CARD} is damaged: {error}") from error
    check_stamp(card, KIND, FORMAT_VERSION, store.url(folder))
    return card


def read_model(store: Store, folder: str) -> Model:
    card, arrays = read_card(store, folder), read_arrays(store, f"{folder}/{WEIGHTS}")
    depth = len(card["preset"]["layers"]) + 1
    return Model(
        card=card,
        genes=pd.Index(arrays["genes"]),
        layers=[(np.asarray(arrays[f"kernel_{n}"], np.float32), arrays[f"bias_{n}"]) for n in range(depth)],
        scaling=Scaling(card["preset"]["scaling"], arrays["levels"], arrays["centre"]),
        totals=arrays["totals"],
        profile_genes=pd.Index(arrays["profile_genes"]),
        profiles=arrays["profiles_per_100"].astype(np.float32) / 100,
    )
