"""Build the bundled Cell Ontology table, storage/data/cell_ontology.json.gz.

uv pip install cellxgene-ontology-guide==1.11.1
python scripts/build_ontology.py
"""

import gzip
import json

from cellxgene_ontology_guide.ontology_parser import OntologyParser

from cellfrac.storage.artefacts import stamp
from cellfrac.storage.atomic import atomic_path
from cellfrac.storage.label_words import phrase_of
from cellfrac.storage.ontology import TABLE


def certain_phrases(terms: dict[str, dict]) -> dict[str, str]:
    """Names, then synonyms, that belong to one term only. Abbreviations mean different things in different fields."""
    names: dict[str, set[str]] = {}
    synonyms: dict[str, set[str]] = {}
    for term, facts in terms.items():
        names.setdefault(phrase_of(facts["label"]), set()).add(term)
        for synonym in facts.get("synonyms", []):
            phrase = phrase_of(synonym)
            if max(map(len, phrase.split()), default=0) > 4 and not synonym.removesuffix("s").isupper():
                synonyms.setdefault(phrase, set()).add(term)
    return {phrase: min(owners) for phrase, owners in (synonyms | names).items() if phrase and len(owners) == 1}


def main() -> None:
    schema = OntologyParser().cxg_schema
    everything = {term: facts for term, facts in schema.ontology("CL").items() if term.startswith("CL:")}
    terms = {term: facts for term, facts in everything.items() if not facts["deprecated"]}
    table = {
        "cellfrac": stamp("cell ontology", 1),
        "release": schema.supported_ontologies["CL"]["version"],
        "names": {term: facts["label"] for term, facts in terms.items()},
        "parents": {
            term: sorted(above for above, steps in facts["ancestors"].items() if steps == 1 and above in terms)
            for term, facts in terms.items()
        },
        "replaced": {
            term: facts["replaced_by"] for term, facts in everything.items() if facts.get("replaced_by") in terms
        },
        "phrases": certain_phrases(terms),
    }
    with atomic_path(TABLE) as draft:
        draft.write_bytes(gzip.compress(json.dumps(table, separators=(",", ":")).encode(), mtime=0))


if __name__ == "__main__":
    main()
