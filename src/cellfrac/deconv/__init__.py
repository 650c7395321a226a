"""References, methods, results and group comparison."""
