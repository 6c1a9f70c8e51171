"""Learn when an LLM agent should hand a task from a cheap model to a strong one.

The public names are listed in `__init__.pyi`, and each is imported at its first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
