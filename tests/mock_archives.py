"""The seven archives on loopback: recorded replies where there are any, and real studies in each one's form."""

import gzip
import hashlib
import io
import json
import tarfile
import zipfile

import anndata
import h5py
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import mmwrite

from tests.loopback import ERROR_PAGE, TOO_MANY, Cut, Reply

TISCH_ID = "NSCLC_GSE131907"
STORED = {
    "cellxgene-hao",
    "atlas-E-MTAB-5061",
    "ucsc-aging-brain",
    "hca-zilionis",
    "geo-GSE118767",
    "geo-GSE96583",
    "geo-GSE127471",
    "biostudies-E-MTAB-9543",
}
PRIMARY_CELLS = 250
HUMAN = [{"label": "Homo sapiens", "ontology_term_id": "NCBITaxon:9606"}]
SEQUENCING = "Expression profiling by high throughput sequencing"


def h5ad(data):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        anndata.io.write_elem(file, "/", data)
    return buffer.getvalue()


def matrix_market(cells_by_genes):
    mmwrite(buffer := io.BytesIO(), sparse.coo_matrix(cells_by_genes.T))
    return buffer.getvalue()


def lines(*columns):
    return "".join("\t".join(row) + "\n" for row in zip(*columns, strict=True)).encode()


def triplet(data, prefix=""):
    parts = {
        "matrix.mtx": matrix_market(data.X),
        "features.tsv": lines(data.var_names, data.var_names, ["Gene Expression"] * data.n_vars),
        "barcodes.tsv": lines(data.obs_names),
    }
    return {f"{prefix}{name}.gz": gzip.compress(content, 1, mtime=0) for name, content in parts.items()}


def tar(files, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def barcodes(count, seed=0):
    return ["".join(letters) + "-1" for letters in np.random.default_rng(seed).choice(list("ACGT"), (count, 16))]


def log_normalised(counts):
    return sparse.csr_matrix(sparse.diags(1e4 / np.asarray(counts.sum(axis=1)).ravel()) @ counts).log1p()


class MockArchives:
    """`truth` has, by the name that the corpus gives it, each study's cells as they should arrive."""

    def __init__(self, site, shared):
        self.site, self.data, self.truth, self.files = site, shared / "data", {}, set()
        for fill in (self.cellxgene, self.geo, self.biostudies, self.atlas, self.ucsc, self.hca, self.tisch):
            fill()

    def misbehave(self):
        self.site.faults.update(
            {
                "/cellxgene/datasets": [TOO_MANY, {"detail": "An internal error has occurred"}],
                "/cellxgene/files/hao.h5ad": [Cut(100_000), TOO_MANY],
                "/eutils/esearch.fcgi": [TOO_MANY],
                "/eutils/esummary.fcgi": [self.recorded("eutils_esummary_error.xml")],
                "/atlas/experiment/E-MTAB-5061/download/zip": [ERROR_PAGE],
                "/ucsc/dataset.json": [b""],
                "/hca/index/projects": [Reply(b"", 503, {"Retry-After": "0"})],
            }
        )

    def downloads(self):
        return [one.path for one in self.site.requests if one.method == "GET" and one.path in self.files]

    def recorded(self, name):
        return (self.data / "archive-replies" / name).read_bytes()

    def cells(self, name, count=300):
        data = anndata.read_h5ad(self.data / "cells" / f"{name}.h5ad")
        data = data[np.unique(np.linspace(0, data.n_obs - 1, count).astype(int))].copy()
        data.obs = data.obs[[column for column in ("cell_type", "donor") if column in data.obs]].astype(object)
        data.obs.index, data.var.index = (pd.Index(names, dtype=object) for names in (data.obs_names, data.var_names))
        return anndata.AnnData(sparse.csr_matrix(data.X), data.obs, data.var)

    def serve(self, path, content):
        self.site.routes[path] = content
        self.files.add(path)
        return self.site.url + path

    def cellxgene(self):
        counts = self.truth["cellxgene-hao"] = self.cells("pbmc_hao2021")
        data = anndata.AnnData(log_normalised(counts.X), counts.obs.copy(), counts.var, raw=counts)
        data.obs = data.obs.assign(
            donor_id="P1", tissue="blood", disease="normal", is_primary_data=np.arange(len(data)) < PRIMARY_CELLS
        )
        whole = h5ad(data)

        def dataset(name, content, **changes):
            url = self.serve(f"/cellxgene/files/{name}.h5ad", content)
            return {
                "dataset_id": name,
                "dataset_version_id": f"{name}-1",
                "collection_id": name,
                "collection_doi": None,
                "title": name,
                "published_at": "2022-07-15T10:00:00+00:00",
                "cell_count": len(data),
                "primary_cell_count": PRIMARY_CELLS,
                "organism": HUMAN,
                "assay": [{"label": "10x 3' v3"}],
                "tissue": [{"label": "blood"}],
                "disease": None,
                "assets": [
                    {"filetype": "RDS", "filesize": 1, "url": f"{url}.rds"},
                    {"filetype": "H5AD", "filesize": len(content), "url": url},
                ],
                **changes,
            }

        self.site.routes["/cellxgene/datasets"] = [
            dataset("hao", whole),
            dataset("corrupt", whole[: len(whole) // 3]),
            dataset("copies", whole, primary_cell_count=0),
            dataset("slide", whole, assay=[{"label": "Visium Spatial Gene Expression V1"}]),
            dataset("fish", whole, organism=[{"label": "Danio rerio"}]),
        ]
        self.site.routes["/cellxgene/collections"] = [
            {"collection_id": name, "links": [{"link_type": "RAW_DATA", "link_url": f"acc.cgi?acc={series}"}]}
            for name, series in (("hao", "GSE164378"), ("corrupt", "GSE127471"))
        ]

    def geo(self):
        formats = self.data / "formats" / "cells"
        summaries = json.loads(self.recorded("geo_esummary.json"))["result"]
        recorded = summaries["200144858"]

        def listing(folder, files):
            rows = "".join(
                f'<a href="{name}">{name}</a>  2021-01-17 06:19  {len(files[name]) // 1024}K\n' for name in files
            )
            page = f'<html><h1>Index of {folder}</h1><pre><a href="/geo/series/">Parent Directory</a>  -\n{rows}</pre>'
            self.site.routes[f"{folder}/"] = page.encode()
            for name, content in files.items():
                self.serve(f"{folder}/{name}", content)
            self.files.discard(f"{folder}/filelist.txt")

        def series(number, samples, files, title="Single-cell RNA-seq"):
            uid = str(200_000_000 + number)
            facts = {"uid": uid, "accession": f"GSE{number}", "gdstype": f"{SEQUENCING}; Other", "title": title}
            summaries[uid] = recorded | facts | {"summary": "", "samples": [{"accession": one} for one in samples]}
            folder = f"/geo/series/GSE{number // 1000}nnn/GSE{number}"
            if files:
                listing(f"{folder}/suppl", files)
            return folder

        tian = {f"GSE118767_{path.name}": path.read_bytes() for path in (formats / "tian2019_csv").iterdir()}
        series(118767, ["GSM3618022"], tian, "Five lung cancer cell lines")

        # Two samples that share some barcodes, in a tar with reads, and one table of labels for both.
        kang = self.truth["geo-GSE96583"] = self.cells("pbmc_kang2018")
        members, ids = {"GSM2560248_A_possorted.bam": b"reads"}, []
        for sample, rows in (("GSM2560248_A", slice(0, 150)), ("GSM2560249_B", slice(150, 300))):
            part = kang[rows].copy()
            part.obs_names = barcodes(20) + barcodes(130, seed=rows.stop)
            members |= triplet(part, f"{sample}_")
            ids += [f"{sample[-1]}_{barcode}" for barcode in part.obs_names]
        for name, content in members.items():
            self.serve(f"/geo/samples/GSM2560nnn/{name[:10]}/suppl/{name}", content)
        bundle = tar(members)
        sizes = [("Archive", "GSE96583_RAW.tar", bundle), *(("File", *member) for member in members.items())]
        filelist = "".join(f"{kind}\t{name}\t01/17/2021 06:19:10\t{len(body)}\tX\n" for kind, name, body in sizes)
        labels = kang.obs[["cell_type"]].set_axis(ids).sample(frac=1, random_state=0)
        files = {
            "GSE96583_RAW.tar": bundle,
            "filelist.txt": f"#Archive/File\tName\tTime\tSize\tType\n{filelist}".encode(),
            "GSE96583_cell_annotation.csv.gz": gzip.compress(labels.to_csv().encode(), mtime=0),
        }
        folder = series(96583, ["GSM2560248", "GSM2560249"], files)
        header = [
            ("!Sample_geo_accession", '"GSM2560248"', '"GSM2560249"'),
            ("!Sample_characteristics_ch1", '"tissue: PBMC"', '"tissue: PBMC"'),
            ("!Sample_characteristics_ch1", '"disease state: lupus"', '"disease state: healthy"'),
        ]
        listing(f"{folder}/matrix", {"GSE96583_series_matrix.txt.gz": gzip.compress(lines(*zip(*header, strict=True)))})
        series(96584, ["GSM2560248", "GSM2560249", "GSM2560250"], files, "A SuperSeries")

        breast = {f"outs/{path.name}": path.read_bytes() for path in (formats / "mtx_plus_metadata").iterdir()}
        series(127471, ["GSM3635372"], {"GSE127471_cells.tar.gz": tar(breast, "w:gz")})
        series(164378, ["GSM5008737"], {"GSE164378_counts.h5ad": b"never fetched"})
        bulk = (self.data / "cohorts" / "hoang2019" / "expression.tsv.gz").read_bytes()
        series(130970, ["GSM3758005"], {"GSE130970_counts.tsv.gz": bulk})
        series(781, ["GSM11805"], {})

        # The recording is the first page of 20 hits. Ids with no summary fill the rest, as withdrawn series do.
        first = self.recorded("geo_esearch.json")
        ids = [*json.loads(first)["esearchresult"]["idlist"], *list(summaries)[2:]]
        ids += [str(200_900_000 + number) for number in range(20 - len(ids))]

        def esearch(query):
            start = int(query["retstart"])
            page = {"count": "20", "retmax": "7", "retstart": str(start), "idlist": ids[start : start + 7]}
            return {"esearchresult": page} if start else first

        def esummary(query):
            asked = query["id"].split(",")
            if len(asked) > 10:
                return {"eutilsresult": {"ERROR": "Input XML size is 11000000 bytes; the max size is 10MB"}}
            absent = {"error": "cannot get document summary"}
            return {"result": {"uids": asked, **{uid: summaries.get(uid, absent) for uid in asked}}}

        self.site.routes |= {"/eutils/esearch.fcgi": esearch, "/eutils/esummary.fcgi": esummary}

    def biostudies(self):
        data = self.truth["biostudies-E-MTAB-9543"] = self.cells("lymphoid_kleshchevnikov2022")
        content = h5ad(data)
        accessions = ["E-MTAB-5061", "E-MTAB-9543"]

        def search(query):
            found = accessions[int(query["page"]) - 1 :][:1] if query["facet.organism"] == "homo sapiens" else []
            hits = [{"accession": one, "title": one, "files": 2, "release_date": "2021-03-01"} for one in found]
            return {"totalHits": 1, "isTotalHitsExact": False, "hits": hits}

        self.site.routes["/biostudies/arrayexpress/search"] = search
        for accession in accessions:
            folder = f"/biostudies/fire/{accession[-3:]}/{accession}"
            attributes = [
                {"name": "Organism", "value": "Homo sapiens"},
                {"name": "Organism part", "value": "lymph node"},
            ]
            inner = {"attributes": [{"name": "File List", "value": "processed.json"}]}
            section = {
                "attributes": attributes,
                "subsections": [[inner]],
                "files": [[{"path": "a.idf.txt", "size": 9}]],
            }
            self.site.routes |= {
                f"/biostudies/studies/{accession}": {"accno": accession, "section": section},
                f"/biostudies/studies/{accession}/info": {"httpLink": self.site.url + folder},
                f"{folder}/Files/processed.json": [
                    {"path": "data/all cells.h5ad", "size": len(content), "type": "file"}
                ],
            }
            self.serve(f"{folder}/Files/data/all cells.h5ad", content)

    def atlas(self):
        data = self.truth["atlas-E-MTAB-5061"] = self.cells("pancreas_segerstolpe2016")
        data.X = data.X * np.float32(0.75)
        name = "E-MTAB-5061.aggregated_filtered_counts.mtx"
        genes = lines(data.var_names, data.var_names)
        files = {name: matrix_market(data.X), f"{name}_rows": genes, f"{name}_cols": lines(data.obs_names)}
        columns = {
            "Sample Characteristic[individual]": data.obs["donor"],
            "Sample Characteristic[organism part]": "pancreas",
            "Sample Characteristic[cell type]": "islet cell",
            "Factor Value[inferred cell type - ontology labels]": data.obs["cell_type"],
        }
        self.serve("/atlas/experiment/E-MTAB-5061/download/zip", zipped(files))
        design = pd.DataFrame(columns).rename_axis("Assay")[::-1]
        self.serve("/atlas/experiment/E-MTAB-5061/download", design.to_csv(sep="\t").encode())
        experiment = {
            "experimentAccession": "E-MTAB-5061",
            "experimentDescription": "Single-cell RNA-seq of human pancreas",
            "species": "Homo sapiens",
            "loadDate": "02-11-2018",
            "lastUpdate": "15-06-2019",
            "technologyType": ["smart-seq2"],
            "numberOfAssays": len(data),
        }
        fly = experiment | {"experimentAccession": "E-MTAB-1", "species": "Drosophila melanogaster"}
        self.site.routes["/atlas/json/experiments"] = {"experiments": [experiment, fly]}

    def ucsc(self):
        data = self.truth["ucsc-aging-brain"] = self.cells("mousebrain_zeisel2015", 60)
        short = np.resize(["EC", "MG", "AC"], len(data))
        data.obs["cell_type"] = np.resize(["Endothelial cell", "Microglia", "Astrocyte"], len(data))
        table = data.to_df().T.astype(int).rename_axis("gene").to_csv(sep="\t")
        meta = pd.DataFrame({"percent.mito": 0.5, "Celltype": short}, data.obs_names.rename("Cell"))
        dataset = json.loads(self.recorded("ucsc_aging-brain_dataset.json"))
        for part, content in (
            ("outMatrix", gzip.compress(table.encode(), 1)),
            ("outMeta", meta.to_csv(sep="\t").encode()),
        ):
            dataset["fileVersions"][part]["size"] = len(content)
            self.serve(f"/ucsc/aging-brain/{dataset['fileVersions'][part]['fname'].rsplit('/', 1)[1]}", content)
        inner = {"name": "allen-celltypes/human", "md5": "1", "sampleCount": 9, "organisms": ["Human (H. sapiens)"]}
        self.site.routes |= {
            "/ucsc/dataset.json": self.recorded("ucsc_root_dataset.json"),
            "/ucsc/aging-brain/dataset.json": dataset,
            "/ucsc/aging-brain/desc.json": {"geo_series": "GSE129788"},
            "/ucsc/allen-celltypes/dataset.json": {"datasets": [inner]},
            "/ucsc/allen-celltypes/desc.json": {"hideDownload": True},
            "/ucsc/allen-celltypes/human/dataset.json": dataset,
        }

    def hca(self):
        data = self.truth["hca-zilionis"] = self.cells("lungtumour_zilionis2019")
        content = h5ad(data)
        stored = self.serve("/hca/bucket/cells", content)
        self.site.routes["/hca/repository/files/1"] = lambda query: (
            Reply(status=302, headers={"Location": stored})
            if "wait" in query
            else Reply(status=301, headers={"Location": "/hca/repository/files/1?wait=1", "Retry-After": "0"})
        )
        file = {"name": "lung.h5ad", "uuid": "1", "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        file |= {"url": None, "azul_url": f"{self.site.url}/hca/repository/files/1"}

        def hit(name, files):
            project = {"projectId": name, "projectTitle": name, "matrices": {}, "estimatedCellCount": None}
            project["contributedAnalyses"] = {"organ": {"lung": {"genusSpecies": {"Homo sapiens": files}}}}
            project["accessions"] = [{"namespace": "geo_series", "accession": "GSE127465"}] * len(files)
            return {
                "projects": [project],
                "donorOrganisms": [{"genusSpecies": ["Homo sapiens"]}],
                "samples": [{"effectiveOrgan": ["lung"], "disease": ["lung adenocarcinoma", None]}],
                "dates": [{"submissionDate": "2021-02-10T16:56:40.419579Z"}],
            }

        def projects(query):
            assert query["catalog"] == "dcp99"
            if "search_after" in query:
                return {"hits": [hit("zilionis", [file])], "pagination": {"next": None}}
            following = f"{self.site.url}/hca/index/projects?catalog=dcp99&search_after=1"
            return {"hits": [hit("reads-only", [])], "pagination": {"next": following}}

        self.site.routes |= {"/hca/index/catalogs": {"default_catalog": "dcp99"}, "/hca/index/projects": projects}

    def tisch(self):
        data = self.truth[f"tisch-{TISCH_ID}"] = self.cells("lungtumour_kim2020", 150)
        values = log_normalised(data.X)
        with h5py.File(buffer := io.BytesIO(), "w") as file:
            for name in ("data", "indices", "indptr"):
                file[f"matrix/{name}"] = getattr(values, name)
            file["matrix/shape"], file["matrix/barcodes"] = values.shape[::-1], list(data.obs_names)
            file["matrix/features/id"] = file["matrix/features/name"] = list(data.var_names)
            file["matrix/features/feature_type"] = ["Gene Expression"] * data.n_vars
        columns = {"Celltype (malignancy)": "Immune cells", "Celltype (major-lineage)": data.obs["cell_type"]}
        table = pd.DataFrame(columns | {"Patient": "P1", "Tissue": "Tumor"}).rename_axis("Cell")
        folder = f"/tisch/static/data/{TISCH_ID}/{TISCH_ID}"
        self.serve(f"{folder}_expression.h5", buffer.getvalue())
        self.serve(f"{folder}_CellMetainfo_table.tsv", table.to_csv(sep="\t").encode())
