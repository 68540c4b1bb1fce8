"""Naive Bayes, nearest neighbour and subset search, by brute force."""

from itertools import combinations

import numpy as np


def bayes(X, y, queries):
    classes = np.unique(y)
    variances = {c: (X[y == c] - X[y == c][0]).var(axis=0, ddof=1) for c in classes if np.sum(y == c) > 1}
    own = np.array(list(variances.values())) if variances else np.zeros((1, X.shape[1]))
    kept = (own > 0).all(axis=0)
    scores = []
    for c in classes:
        mean, variance = X[y == c].mean(axis=0)[kept], variances.get(c, own.mean(axis=0))[kept]
        terms = (queries[:, kept] - mean) ** 2 / variance + np.log(variance)
        scores.append(np.log(np.sum(y == c)) - 0.5 * terms.sum(axis=1))
    return classes[np.argmax(scores, axis=0)]


def standardiser(X):
    spread = (X - X[0]).std(axis=0)
    return np.array([1 / s if s else 0 for s in spread])


def nearest(X, y, queries, scale=None):
    scale = standardiser(X) if scale is None else scale
    distances = sum(((X[:, f] - queries[:, f, None]) * scale[f]) ** 2 for f in range(X.shape[1]))
    return y[distances.argmin(axis=1)]


def leave_group_out(predict, X, y, groups):
    out = np.empty_like(y)
    for group in np.unique(groups):
        held = groups == group
        out[held] = predict(X[~held], y[~held], X[held])
    return out


def subset_score(classifier, X, y, groups, columns):
    columns = list(columns)
    if classifier == "bayes":
        return np.sum(leave_group_out(bayes, X[:, columns], y, groups) == y)
    scale = standardiser(X)
    distances = sum(((X[:, f] - X[:, f, None]) * scale[f]) ** 2 for f in columns)
    distances[groups == groups[:, None]] = np.inf
    return np.sum(y[distances.argmin(axis=1)] == y)


def best_subsets(classifier, X, y, groups, size):
    subsets = combinations(range(X.shape[1]), size)
    return sorted((-subset_score(classifier, X, y, groups, columns), columns) for columns in subsets)
