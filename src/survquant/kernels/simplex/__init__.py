"""The simplex method, and the quantile estimators that are solved by it.

Throughout, the "plane" is the linear predictor x'b, seen as a surface through the points (x, y). A
row is above the plane if its residual is positive. `vertex` defines the other terms.
"""
