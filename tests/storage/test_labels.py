import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellfrac.errors import InputError
from cellfrac.storage import ontology
from cellfrac.storage.label_terms import SPELLINGS
from cellfrac.storage.labels import group_types, harmonise, is_no_label, term_of, terms_of

CD4, CD8, T_CELL, B_CELL, NK = "CL:0000624", "CL:0000625", "CL:0000084", "CL:0000236", "CL:0000623"


def types(studies, **options):
    table = harmonise(studies, **options).fillna("left out")
    return dict(zip(table["label"], table["type"], strict=True))


@pytest.mark.parametrize(
    ("term", "labels"),
    [
        (B_CELL, ["B", "B-cell", "b cells", "Bcells", "B lymphocytes", "CD19+ B", "CL:0000236", "cl_0000236"]),
        (CD8, ["T cells CD8", "CD8+ T-cell", "CD8T", "T_CD8", "CD8-positive, alpha-beta T cell", "GZMK+ CD8 T"]),
        (CD4, ["CD4 T", "T cells CD4 conv", "CD4+ CD8- T", "CD4.T.cells"]),
        (T_CELL, ["T", "T cells 2", "t_cell"]),
        (NK, ["NK", "CD56+ NK", "Natural killer cells", "NK_2"]),
        ("CL:0001054", ["CD14+ Mono", "CD14 Monocytes"]),
        ("CL:0000875", ["FCGR3A+ Mono", "CD16+ monocyte", "Non-classical monocytes"]),
        ("CL:0000235", ["Macrophages A", "SPP1+ macrophage", "Macrophage_Apoe high"]),
        ("CL:0000814", ["NKT", "NKT cells"]),
        ("CL:0000798", ["γδ T", "gamma delta T cells", "gdT"]),
        ("CL:0001064", ["Malignant", "Tumour cells", "Cancer clone A"]),
    ],
)
def test_spellings(term, labels):
    assert {label: term_of(label) for label in labels} == dict.fromkeys(labels, term)


@pytest.mark.parametrize(
    "label",
    [
        *(
            "alpha",
            "Alpha cells",
            "alpha cell",
            "beta",
            "MG",
            "BC",
            "RGC",
            "HSC",
            "EC",
            "PC",
            "CM",
            "TAM",
            "CD34+",
            "7",
            "C1",
        ),
        *(
            "NK/T",
            "CD4+CD8+ T",
            "T/B",
            "T cells & NK cells",
            "Fibroblast-like",
            "non-B",
            "Tumor endothelial",
            "B cell?",
            "Pre-endocrine",
        ),
        *(
            "Progenitors",
            "stellate",
            "Monocyte progenitor-like",
            "type0",
            "A549",
            "CL:9999999",
            "T B doublets",
            "Non-malignant",
        ),
    ],
)
def test_uncertain_labels_are_not_guessed(label):
    assert term_of(label) is None


def test_context_settles_a_word():
    assert terms_of(["alpha", "beta", "delta"])["beta"] == term_of("beta", tissue="pancreas") == "CL:0000169"
    assert terms_of(["Rod", "Cone", "RGC"])["RGC"] == "CL:0000740"
    assert term_of("stellate", tissue="liver") == "CL:0000632"
    assert terms_of(["alpha", "B", "T"])["alpha"] is None


@pytest.mark.parametrize(
    "label", ["", " ", "NA", "n/a", "Unknown", "unknown_2", "doublets", "Low quality", None, float("nan")]
)
def test_no_label(label):
    assert is_no_label(label)


def test_the_spellings_table_names_its_terms_rightly():
    rows = list(csv.DictReader(SPELLINGS.read_text("utf-8").splitlines(), delimiter="\t"))
    assert [ontology.name_of(row["term"]) for row in rows] == [row["name"] for row in rows]
    for row in rows:
        for spelling in row["spellings"].split(";"):
            assert term_of(spelling, tissue=row["context"]) == row["term"], spelling


def test_ontology():
    assert T_CELL in ontology.ancestors(CD4)
    assert T_CELL in ontology.ancestors(CD4) & ontology.ancestors(CD8)
    assert T_CELL not in ontology.ancestors(T_CELL)
    assert ontology.name_of(ontology.common_ancestor([B_CELL, CD4])) == "lymphocyte"


def test_one_study_keeps_its_labels():
    labels = [
        "Excitatory layer 3",
        "Excitatory layer 4",
        "Interneuron",
        "Interneurons deep",
        "neuron",
        "DC",
        "pDC",
        "X",
    ]
    labels += ["Ly6C+ Mono", "Ly6C- Mono", "CD14+CD16+ Mono", "CD14++CD16+ Mono", "CD14+CD16- Mono"]
    assert list(types({"a": labels}).values()) == labels


def test_studies_meet_at_the_finest_level_that_all_reach():
    found = types({"a": ["Naive CD4 T", "Memory CD4 T", "CD8 T", "B"], "b": ["CD4 T", "CD8 T", "B cells", "B cell"]})
    assert found["Naive CD4 T"] == found["Memory CD4 T"] == found["CD4 T"] == "CD4 T"
    assert found["CD8 T"] == "CD8 T"
    assert found["B"] == found["B cells"] == found["B cell"]
    assert set(types({"a": ["CD4 T", "Treg", "CD8 T", "B"], "b": ["T cells", "B"]}).values()) == {"T cells", "B"}


def test_a_study_that_lacks_types_or_has_one_coarsens_nothing():
    found = types({"a": ["CD4 T", "CD8 T", "B"], "b": ["CD4 T", "B"], "c": ["Neutrophil"], "d": ["T cell"]})
    assert found == {"CD4 T": "CD4 T", "CD8 T": "CD8 T", "B": "B", "Neutrophil": "Neutrophil", "T cell": "left out"}


@pytest.mark.parametrize("form", [dict, list])
@pytest.mark.parametrize("stray", ["T cell", "leukocyte"])
def test_a_stray_broad_label_collapses_nothing(stray, form):
    fine = {"CD4 T": 500, "CD8 T": 300, "B": 200}
    found = types({"a": form(fine | {stray: 12}), "b": form(fine | {"NK": 90})})
    assert found == {"CD4 T": "CD4 T", "CD8 T": "CD8 T", "B": "B", "NK": "NK", stray: "left out"}


def test_a_broad_label_beside_a_finer_one_stands_for_the_rest():
    found = types({"a": {"CD4 T": 900, "Treg": 50}, "b": {"Naive CD4 T": 400, "Memory CD4 T": 300, "Treg": 40}})
    assert found == {"CD4 T": "CD4 T", "Naive CD4 T": "CD4 T", "Memory CD4 T": "CD4 T", "Treg": "Treg"}


def test_a_few_cells_do_not_cost_the_finer_types():
    found = types({"a": {"t_cell": 2, "beta": 800}, "b": {"CD4 T": 500, "CD8 T": 300}})
    assert (found["t_cell"], found["CD4 T"]) == ("left out", "CD4 T")


def test_clusters_of_one_term_join_only_under_the_same_names():
    clusters = ["Macrophages A", "Macrophages B", "B"]
    assert list(types({"a": clusters, "b": clusters}).values()) == clusters
    assert set(types({"a": clusters, "b": ["Macrophage 1", "Macrophage 2", "B"]}).values()) == {"macrophage", "B"}


def test_crossing_divisions_of_t_cells_do_not_overlap():
    assert len(set(types({"a": ["CD4 T", "CD8 T"], "b": ["naive T cell", "memory T cell"]}).values())) == 1


def test_a_study_without_terms_joins_by_spelling():
    assert set(types({"a": ["beta", "x"], "b": ["alpha", "beta", "delta", "X"]}).values()) == {
        "alpha",
        "beta",
        "delta",
        "x",
    }


LABELS = ["T", "CD4 T", "CD8 T", "Treg", "naive T", "B", "NK", "ILC", "leukocyte", "Myeloid", "DC", "pDC", "Mono", "x"]


@given(
    st.lists(
        st.dictionaries(st.sampled_from(LABELS), st.sampled_from([3, 40, 900]), min_size=1), min_size=1, max_size=4
    )
)
def test_the_order_of_studies_does_not_matter(studies):
    named = {str(at): labels for at, labels in enumerate(studies)}

    def partition(studies):
        table = harmonise(studies).fillna("left out")
        return {frozenset(zip(rows["study"], rows["label"], strict=True)) for _, rows in table.groupby("type")}

    assert partition(named) == partition({name: dict(reversed(named[name].items())) for name in reversed(named)})
    assert harmonise(named)["type"].notna().any()


@pytest.mark.parametrize("text", ["label,type\n{}", "old;new\n{}", "{}"])
def test_label_map(tmp_path, text):
    rules = "cluster 7,CD4 T\njunk,\nkillers,CL:0000623\n".replace(",", ";" if ";" in text else ",")
    (tmp_path / "map.csv").write_text(text.format(rules))
    found = types({"a": ["Cluster_7", "junk", "killers", "CD4 T"]}, label_map=tmp_path / "map.csv")
    assert found == {"Cluster_7": "CD4 T", "junk": "left out", "killers": "natural killer cell", "CD4 T": "CD4 T"}


def test_the_shown_mapping_is_itself_a_label_map():
    studies = {"a": ["Naive CD4 T", "B", "unknown"], "b": ["CD4 T", "B"]}
    shown = harmonise(studies)
    assert harmonise(studies, label_map=shown)["type"].equals(shown["type"])
    with pytest.raises(InputError, match="as both"):
        harmonise(studies, label_map=pd.DataFrame({"label": ["B", "B"], "type": ["x", "y"]}))


def test_group_types():
    terms = terms_of(["Naive CD4 T", "Treg", "CD8 T", "pDC", "CD14 Mono", "Macrophages A", "Macrophages C", "x", "y"])
    assert list(group_types(terms, ["T cell", "cd4 t", "Myeloid", "Macrophages A", "X"]).values()) == [
        *("cd4 t", "cd4 t", "T cell", "Myeloid", "Myeloid", "Macrophages A", "Myeloid", "X", "other"),
    ]
    with pytest.raises(InputError, match="only go down to 'T'"):
        group_types({"T": T_CELL}, ["CD4 T"])
    with pytest.raises(InputError, match="Did you mean 'CD14 Mono'"):
        group_types(terms, ["CD14 Mnoo"])


def test_islet_delta_cells_are_not_neurons():
    joined = harmonise({"islet": ["pancreatic delta cell", "pancreatic beta cell"], "brain": ["neuron", "astrocyte"]})
    assert list(joined["type"]) == list(joined["label"])
