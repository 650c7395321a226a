"""Cell-type fractions of bulk RNA-seq samples, spatial spots and single cells."""

import lazy_loader

__version__ = "0.1.0"

# The names are listed in __init__.pyi and load on first use, which keeps the command line's start quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
