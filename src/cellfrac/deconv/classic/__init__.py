"""What the 25 classic methods share: aligned genes, scaling, markers and the form of the answer."""
