"""Pseudobulk mixtures of labelled cells, for training and testing networks."""
