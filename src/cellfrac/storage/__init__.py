"""Files in and out, gene and ontology tables, archive clients, the cell store and Zarr artefacts."""
