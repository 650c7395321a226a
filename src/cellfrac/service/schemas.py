"""What the service takes and gives, as OpenAPI describes it."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

from cellfrac.deconv.result import Result
from cellfrac.storage.store import NAME

if TYPE_CHECKING:
    import pandas as pd

Shares = dict[str, float | None]


class Choices(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reference: str | None = Field(None, pattern=f"^{NAME}$", description="A name from /v1/references.")
    model: str | None = Field(
        None, pattern=f"^{NAME}(:[0-9]{{1,9}})?$", description="From /v1/models. Default: the promoted one."
    )
    method: str | None = Field(None, pattern=f"^{NAME}$", description="A name from /v1/methods.")
    units: Literal["counts", "umi", "tpm", "fpkm", "cpm", "array"] | None = None
    kind: Literal["bulk", "spots", "cells"] | None = None
    species: Literal["human", "mouse"] | None = None
    rna_per_cell: Literal["measured", "reference"] | None = None
    types: str | None = Field(None, max_length=2000, description="Report these types, separated by commas.")


class Upload(Choices):
    file: UploadFile = Field(description="Samples and genes, either way round: a table, Parquet or h5ad.")

    def choices(self) -> Choices:
        return Choices(**{name: getattr(self, name) for name in Choices.model_fields})


class Question(Upload):
    keep: bool = Field(False, description="Also keep an immediate answer as a finished job, for downloads.")


class MadeBy(BaseModel):
    cellfrac: str
    method: str
    model: str | None = Field(description="NAME:VERSION")
    reference: str | None
    reference_version: str | None


class Sample(BaseModel):
    sample: str
    status: Literal["ok", "poor_fit", "failed"]
    reason: str
    fractions: Shares = Field(description="Shares of cells, by column. Null for a failed sample.")
    lower: Shares = Field(description="The 90% interval, by type. Null where the method gives none.")
    upper: Shares
    rna_fractions: Shares


class Answer(BaseModel):
    made_by: MadeBy
    columns: list[str] = Field(description="The cell types, then `unknown` where the method estimates it.")
    total: int = Field(description="The samples in the whole result.")
    samples: list[Sample]
    notes: list[str] = Field(description="What was assumed.")
    job: str | None = None

    @classmethod
    def of(cls, result: Result, made_by: MadeBy, rows: slice = slice(None), job: str | None = None) -> Answer:
        tables = {name: _shares(getattr(result, name).iloc[rows]) for name in _TABLES}
        verdicts = result.samples.iloc[rows]
        samples = [
            Sample(sample=name, status=status, reason=reason, **{key: table[row] for key, table in tables.items()})
            for row, (name, status, reason) in enumerate(
                zip(verdicts.index, verdicts["status"], verdicts["reason"], strict=True)
            )
        ]
        return cls(
            made_by=made_by,
            columns=list(result.fractions.columns),
            total=len(result.samples),
            samples=samples,
            notes=list(result.notes),
            job=job,
        )


_TABLES = ("fractions", "lower", "upper", "rna_fractions")


def _shares(table: pd.DataFrame) -> list[Shares]:
    """pydantic writes NaN as null."""
    return [dict(zip(table.columns, row, strict=True)) for row in table.to_numpy().tolist()]


class Progress(BaseModel):
    stage: str
    done: int
    total: int | None


class Job(BaseModel):
    id: str
    file: str
    state: Literal["queued", "running", "done", "failed", "cancelled"]
    created: datetime
    expires: datetime | None = None
    progress: Progress | None = None
    error: str | None = None
    made_by: MadeBy | None = None


class StoredModel(BaseModel):
    id: str = Field(description="NAME:VERSION")
    promoted: bool
    species: str
    types: list[str]


class StoredReference(BaseModel):
    name: str
    version: str
    species: str
    types: list[str]


class KnownMethod(BaseModel):
    name: str
    summary: str
    needs: list[str]


class Health(BaseModel):
    status: Literal["ok"]
    cellfrac: str


class Refusal(BaseModel):
    detail: str
