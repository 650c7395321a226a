"""The endpoints."""

import asyncio
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import fastapi
from fastapi import APIRouter, Depends, Form, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from cellfrac.api.report import write_report
from cellfrac.deconv import registry
from cellfrac.errors import InputError
from cellfrac.service import schemas, uploads
from cellfrac.service.job_runner import JobRunner
from cellfrac.service.jobs import JOB_ID, Jobs
from cellfrac.service.metrics import Metrics
from cellfrac.service.shelf import Order, Shelf
from cellfrac.storage.read import read_dataset

T = TypeVar("T")
IMMEDIATE_SAMPLES = 1000
# What each download is called among the files of a result that is written under the first name.
_EXPORTS = {
    "fractions.tsv": ("result.tsv", "result.tsv"),
    "details.tsv": ("result.tsv", "result.details.tsv"),
    "samples.tsv": ("result.tsv", "result.samples.tsv"),
    "result.h5ad": ("result.h5ad", "result.h5ad"),
}
Download = Literal["fractions.tsv", "details.tsv", "samples.tsv", "result.h5ad", "report.html"]


@dataclass(frozen=True)
class Service:
    shelf: Shelf
    jobs: Jobs
    runner: JobRunner
    metrics: Metrics
    # Few threads do the heavy work, which bounds memory and leaves the light endpoints free.
    solvers: ThreadPoolExecutor
    exporters: ThreadPoolExecutor


async def _service(request: Request) -> Service:
    return request.app.state.service


async def _one_of_each(request: Request) -> None:
    form = await request.form()
    if repeated := [name for name in form if len(form.getlist(name)) > 1]:
        raise InputError(f"Send one {repeated[0]!r}, not several. All the samples go in one file.")


def _refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": schemas.Refusal} for status in statuses}


async def _on(pool: ThreadPoolExecutor, function: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.wrap_future(pool.submit(function, *arguments))


ThisService = Annotated[Service, Depends(_service)]
JobId = Annotated[str, fastapi.Path(pattern=JOB_ID)]
_FORM = Form(media_type="multipart/form-data")
_UPLOADING: dict[str, Any] = {"dependencies": [Depends(_one_of_each)]}
_UPLOAD_REFUSALS = _refusals(400, 404, 408, 413, 429)

router = APIRouter(prefix="/v1", responses=_refusals(401, 403, 422, 503))


@router.get("/models")
def list_models(service: ThisService) -> list[schemas.StoredModel]:
    """The store's models, the promoted one first."""
    return service.shelf.models()


@router.get("/references")
def list_references(service: ThisService) -> list[schemas.StoredReference]:
    return service.shelf.references()


@router.get("/methods")
def list_methods() -> list[schemas.KnownMethod]:
    return [
        schemas.KnownMethod(name=method.name, summary=method.summary, needs=sorted(method.needs))
        for method in registry.all_methods()
    ]


@router.post(
    "/deconvolve",
    response_model=schemas.Answer,
    responses={202: {"model": schemas.Job, "description": "Too much to answer at once"}, **_UPLOAD_REFUSALS},
    **_UPLOADING,
)
async def deconvolve(question: Annotated[schemas.Question, _FORM], service: ThisService) -> Response:
    """Answer a small upload at once. A large one, or a slow method, becomes a job."""
    return await _on(service.solvers, _answer_or_queue, service, question)


@router.post("/jobs", status_code=202, response_model=schemas.Job, responses=_UPLOAD_REFUSALS, **_UPLOADING)
def submit_job(upload: Annotated[schemas.Upload, _FORM], service: ThisService) -> Response:
    """Queue a job, whatever the upload's size."""
    order = service.shelf.order(upload.choices())
    with uploads.saved(upload.file) as path:
        return _queue(service, order, path)


def _answer_or_queue(service: Service, question: schemas.Question) -> Response:
    order = service.shelf.order(question.choices())
    with uploads.saved(question.file) as path:
        if not order.is_quick or uploads.unpacks_past(str(path), service.jobs.settings.immediate_bytes):
            return _queue(service, order, path)
        mixtures = read_dataset(path, kind=question.kind, units=question.units, species=question.species)
        if len(mixtures) > IMMEDIATE_SAMPLES:
            return _queue(service, order, path)
        result = service.shelf.solve(order, mixtures)
    for status in result.samples["status"]:
        service.metrics.samples.labels(status).inc()
    job = service.jobs.keep(result, path.name, order.choices, order.made_by) if question.keep else None
    answer = schemas.Answer.of(result, order.made_by, job=job)
    return Response(answer.model_dump_json(), media_type="application/json")


def _queue(service: Service, order: Order, path: Path) -> Response:
    job = service.jobs.status(service.jobs.submit(path, order.choices))
    service.runner.wake()
    return Response(job.model_dump_json(), 202, {"Location": f"/v1/jobs/{job.id}"}, "application/json")


@router.get("/jobs/{job}", responses=_refusals(404))
def job_status(job: JobId, service: ThisService) -> schemas.Job:
    return service.jobs.status(job)


@router.post("/jobs/{job}/cancel", responses=_refusals(404, 409))
def cancel_job(job: JobId, service: ThisService) -> schemas.Job:
    return service.jobs.cancel(job)


@router.delete("/jobs/{job}", status_code=204, responses=_refusals(404, 409))
def delete_job(job: JobId, service: ThisService) -> None:
    """Remove an ended job and its result, before it expires."""
    service.jobs.delete(job)


@router.get("/jobs/{job}/result", responses=_refusals(404, 409))
async def job_result(
    job: JobId,
    service: ThisService,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> schemas.Answer:
    """Some rows of a finished job's result."""

    def page() -> schemas.Answer:
        result, made_by = service.jobs.result(job)
        return schemas.Answer.of(result, made_by, slice(offset, offset + limit), job)

    return await _on(service.exporters, page)


@router.get(
    "/jobs/{job}/files/{name}",
    response_class=FileResponse,
    responses={200: {"content": {"*/*": {}}}, **_refusals(404, 409)},
)
async def download(job: JobId, name: Download, service: ThisService) -> FileResponse:
    """A finished job's whole result, as the command line would write it."""
    return await _on(service.exporters, _export, service, job, name)


def _export(service: Service, job: str, name: Download) -> FileResponse:
    result, _ = service.jobs.result(job)
    scratch = tempfile.TemporaryDirectory(prefix="cellfrac-download-")
    folder = Path(scratch.name)
    if name == "report.html":
        path = write_report(result, folder / name)
    else:
        written, wanted = _EXPORTS[name]
        result.write(folder / written)
        path = folder / wanted
    return FileResponse(path, filename=name, background=BackgroundTask(scratch.cleanup))
