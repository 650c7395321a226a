from .api.deconvolve import deconvolve as deconvolve
from .api.evaluate import evaluate as evaluate
from .errors import CellfracError as CellfracError
from .errors import InputError as InputError

__version__: str
