"""Array kernels and the machines that they run on."""
