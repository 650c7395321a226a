"""Public archives of single-cell studies: finding studies, fetching their files and reading them."""
