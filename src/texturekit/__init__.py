"""Measure and classify image textures."""

import lazy_loader

__version__ = "0.3.0.dev0"

# The public names are listed in `__init__.pyi`. Each loads on first use: scikit-learn alone takes longer to import
# than a prediction does.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
