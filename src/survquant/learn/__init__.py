"""Estimators, a selector and scores for scikit-learn, which is imported on their first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
