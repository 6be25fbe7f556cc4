"""The only code that sees raw input: files, formulas, outcomes and sample IDs."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, submodules=["layout", "portals"])
