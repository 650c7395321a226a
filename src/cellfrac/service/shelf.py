"""The store's models and references, with those in use kept warm."""

from __future__ import annotations

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import pandas as pd

import cellfrac
from cellfrac.api.deconvolve import choose_method, pose
from cellfrac.api.reference import list_references, stored_reference_url
from cellfrac.deconv import registry, runner
from cellfrac.deconv.contract import Method, Solver
from cellfrac.deconv.reference import Reference
from cellfrac.deconv.reference_files import read_reference
from cellfrac.deconv.result import Result
from cellfrac.errors import NotFoundError
from cellfrac.model import registry as models
from cellfrac.service.schemas import Choices, MadeBy, StoredModel, StoredReference
from cellfrac.storage.dataset import Dataset
from cellfrac.storage.store import Store

T = TypeVar("T")
WARM_REFERENCES = 4
WARM_SOLVERS = 8


class _Recent(Generic[T]):
    """The last few things made. Callers that want the same missing thing wait for one of them to make it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._slots: OrderedDict[Hashable, tuple[threading.Lock, list[T]]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            making, made = self._slots.setdefault(key, (threading.Lock(), []))
            self._slots.move_to_end(key)
        with making:
            try:
                made += [] if made else [make()]
            finally:
                with self._lock:
                    if not made:
                        self._slots.pop(key, None)
                    while len(self._slots) > self._size:
                        self._slots.popitem(last=False)
        return made[0]


@dataclass(frozen=True)
class Order:
    """A request's choices, with the model pinned to a version, as the store stood when it came."""

    choices: Choices
    method: Method
    made_by: MadeBy

    @property
    def is_quick(self) -> bool:
        """Methods that go through the reference's cells, or train, take minutes whatever the upload's size."""
        return self.method.needs in ({"reference"}, {"model"})


class Shelf:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._references = _Recent[Reference](WARM_REFERENCES)
        self._solvers = _Recent[Solver](WARM_SOLVERS)

    def models(self) -> list[StoredModel]:
        """The promoted one first."""
        promoted = models.promoted(self.store)
        cards = {f"{card['name']}:{card['version']}": card for card in models.cards(self.store)}
        listed = [
            StoredModel(id=name, promoted=name == promoted, species=card["species"], types=list(card["types"]))
            for name, card in cards.items()
        ]
        return sorted(listed, key=lambda model: not model.promoted)

    def references(self) -> list[StoredReference]:
        return [self._describe(name) for name in list_references(store=self.store)]

    def _describe(self, name: str) -> StoredReference:
        try:
            header = self.store.fs.cat_file(f"{stored_reference_url(name, self.store)}/zarr.json")
            facts = json.loads(header)["attributes"]
            version = f"{facts['cellfrac']['created']}-{hashlib.sha256(header).hexdigest()[:8]}"
            return StoredReference(name=name, version=version, species=facts["species"], types=[*dict(facts["terms"])])
        except (FileNotFoundError, NotADirectoryError, KeyError):
            known = ", ".join(list_references(store=self.store)) or "none"
            raise NotFoundError(f"There is no reference {name!r}. The service has: {known}.") from None

    def order(self, choices: Choices) -> Order:
        method = choose_method(choices.method, has_reference=bool(choices.reference), has_model=bool(choices.model))
        model = None
        if "model" in method.needs:
            name = choices.model or models.promoted(self.store)
            folder = models.locate(name, self.store)[1]
            model = f"{models.STARTER}:1" if folder == models.STARTER else ":".join(folder.split("/")[1:])
        made_by = MadeBy(
            cellfrac=cellfrac.__version__,
            method=method.name,
            model=model,
            reference=choices.reference,
            reference_version=self._describe(choices.reference).version if choices.reference else None,
        )
        return Order(choices.model_copy(update={"model": model, "method": method.name}), method, made_by)

    def options(self, order: Order) -> dict[str, Any]:
        """For `pose`. A reference goes by its address, so that no file of that name can stand in for it."""
        name = order.choices.reference
        address = name and stored_reference_url(name, self.store)
        return {**order.choices.model_dump(), "reference": address, "store": self.store}

    def solve(self, order: Order, mixtures: Dataset) -> Result:
        options = self.options(order)
        if address := options["reference"]:
            with_cells = order.method.name != registry.REFERENCE_DEFAULT
            options["reference"] = self._references.get(
                (address, order.made_by.reference_version, with_cells),
                lambda: read_reference(address, with_cells=with_cells),
            )
        method, problem = pose(mixtures, **options)
        if mixtures.kind != "bulk" or "cohort" in method.needs:
            # These solvers learn from the samples, which must not carry over to another caller's.
            return runner.solve(method, problem)
        genes = hashlib.sha256("\n".join(mixtures.genes.tolist()).encode()).digest()
        key = (*vars(order.choices).values(), order.made_by.reference_version, genes, mixtures.units, mixtures.species)
        solver = self._solvers.get(key, lambda: runner.prepare(method, replace(problem, mixtures=_emptied(mixtures))))
        return runner.solve_with(solver, method, problem)


def _emptied(mixtures: Dataset) -> Dataset:
    """Genes and units alone: a solver that is shared must hold nothing of its first caller's."""
    return replace(
        mixtures, name="the upload", source=mixtures.rows(0, 0).copy(), obs=pd.DataFrame(), notes=(), info={}
    )


def public(message: str, store: Store) -> str:
    """A message for a caller, who has no business with where the store is."""
    return message.replace(store.root, "the store")
