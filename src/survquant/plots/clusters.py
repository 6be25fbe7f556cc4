"""The tree of a hierarchical clustering."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from survquant.arrays import Floats, Ints
from survquant.plots.style import GUIDE, line_style, new_figure, tidy


def plot_dendrogram(tree: Floats, labels: Ints) -> Figure:
    """Draw SciPy's linkage matrix, with each cluster, numbered from 1, in its curve's colour.

    SciPy's own drawing recurses once for each level, which a chain of samples can exhaust.
    """
    count = len(labels)
    place, height, cluster = np.zeros((3, 2 * count - 1))
    place[hierarchy.leaves_list(tree)] = np.arange(count)
    height[count:], cluster[:count] = tree[:, 2], labels
    links = []
    for node, (left, right) in enumerate(tree[:, :2].astype(int), start=count):
        place[node] = (place[left] + place[right]) / 2
        cluster[node] = cluster[left] if cluster[left] == cluster[right] else 0
        corners = place[[left, left, right, right]], height[[left, node, node, right]]
        links.append(np.column_stack(corners))
    colours = [line_style(int(at) - 1)["color"] if at else GUIDE for at in cluster[count:]]
    figure = new_figure()
    axes = tidy(figure.add_subplot())
    axes.add_collection(LineCollection(links, colors=colours, linewidths=0.9))
    numbers = np.unique(labels)
    middles = [place[:count][labels == number].mean() for number in numbers]
    axes.set_xticks(middles, [f"{at}\n({np.count_nonzero(labels == at):,})" for at in numbers])
    for number, label in zip(numbers, axes.get_xticklabels(), strict=True):
        label.set_color(line_style(number - 1)["color"])
    axes.tick_params(axis="x", length=0)
    axes.set(xlim=(-1, count), ylim=(0, 1.03 * height.max()))
    axes.set(xlabel="Cluster (samples)", ylabel="Distance at which branches join")
    return figure
