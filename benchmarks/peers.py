"""What users glue together today. Imports are local, so that a peer's script pays only for what it uses."""

import numpy as np

ANGLES = [0, np.pi / 4, np.pi / 2, 3 * np.pi / 4]


def read(path):
    from PIL import Image

    return np.asarray(Image.open(path))


def grey(image):
    return image @ np.array([0.299, 0.587, 0.114], np.float32) if image.ndim == 3 else image


def quantise(image, levels=64):
    """Between the least and greatest value, as texturekit does, by the quickest way in NumPy."""
    scaled = np.subtract(image, low := image.min(), dtype=np.float32)
    scaled *= levels * 0.99999 / max(float(image.max()) - float(low), 1e-9)
    return scaled.astype(np.uint8)


def mahotas_haralick(image, mask=None, levels=64, fourteenth=False):
    """13 statistics, or 14."""
    from mahotas.features import haralick

    quantised = quantise(grey(image), levels)
    if mask is not None:
        quantised = (quantised + 1) * mask
    return haralick(quantised, ignore_zeros=mask is not None, compute_14th_feature=fourteenth).ravel()


def skimage_haralick(image, levels=64):
    """Only the 6 statistics that scikit-image shares with Haralick."""
    from skimage.feature import graycomatrix, graycoprops

    matrices = graycomatrix(quantise(image, levels), [1], ANGLES, levels, symmetric=True)
    return [
        graycoprops(matrices, name) for name in ("ASM", "contrast", "correlation", "variance", "homogeneity", "entropy")
    ]


def spectral(image, mask=None):
    from mahotas.features import haralick
    from scipy.ndimage import uniform_filter
    from skimage.feature import canny

    image = grey(image)
    edges = canny(image, 2**0.5, 0.28, 0.7, mask=mask, use_quantiles=True).view(np.uint8)
    mean = uniform_filter(image, 5, np.float32, mode="nearest")
    return np.r_[mahotas_haralick(image, mask), haralick(edges).ravel(), mahotas_haralick(mean, mask)]


def centred(image, mask):
    image = grey(image)
    return image - image.mean(dtype=float) if mask is None else (image - image[mask].mean(dtype=float)) * mask


def slices_autocorrelation(image, mask=None):
    values = centred(image, mask)
    height, width = values.shape
    pairs = [(values[: height - x, : width - y], values[x:, y:]) for x in range(5) for y in range(5)]
    means = np.array([np.einsum("ij,ij->", a, b) / a.size for a, b in [*pairs, (values[1:, :-1], values[:-1, 1:])]])
    return means / means[0]


def fft_autocorrelation(image, mask=None):
    from scipy import fft

    values = centred(image, mask)
    shape = [fft.next_fast_len(side + 4, real=True) for side in values.shape]
    spectrum = fft.rfft2(values, shape)
    sums = fft.irfft2(spectrum.real**2 + spectrum.imag**2, shape)
    return np.append(sums[:5, :5], sums[-1, 1]) / sums[0, 0]


def lbp(image, mask=None):
    """Sign patterns alone, at four radii, on the unblurred grey image."""
    import warnings

    from skimage.feature import local_binary_pattern

    with warnings.catch_warnings(action="ignore"):
        codes = [local_binary_pattern(grey(image), 8, radius, "uniform").astype(np.uint8) for radius in (1, 2, 4, 8)]
    return np.concatenate([np.bincount((one if mask is None else one[mask]).ravel(), minlength=10) for one in codes])


FEATURES = {
    "multiscale": (
        "scikit-image LBP + mahotas",
        lambda image, mask=None: np.r_[lbp(image, mask), mahotas_haralick(image, mask)],
    ),
    "lbp": ("scikit-image", lbp),
    "haralick": ("mahotas", mahotas_haralick),
    "spectral": ("scikit-image + mahotas", spectral),
    "glcm": ("mahotas, 14 statistics", lambda image, mask=None: mahotas_haralick(image, mask, fourteenth=True)),
    "correlative": ("NumPy slices", slices_autocorrelation),
}


def classifier(name, X, y):
    """`kernel` tunes itself on up to 1200 rows, so its peer searches a small grid on as many."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if name == "bayes":
        from sklearn.naive_bayes import GaussianNB

        return GaussianNB()
    if name == "nearest":
        from sklearn.neighbors import KNeighborsClassifier

        return make_pipeline(StandardScaler(), KNeighborsClassifier(1))
    if name == "mlp":
        from sklearn.neural_network import MLPClassifier

        return make_pipeline(
            StandardScaler(), MLPClassifier((128,), max_iter=15 if len(y) > 2500 else 200, random_state=0)
        )
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    grid = {"C": [1, 10, 100], "gamma": [0.004, 0.016, 0.06]}
    rank_in_class = np.argsort(y, kind="stable").argsort() - np.searchsorted(np.sort(y), y)
    rows = np.argsort(rank_in_class, kind="stable")[:1200]
    search = GridSearchCV(SVC(), grid, cv=2 if len(y) < 100 else 3, refit=False)
    search.fit(StandardScaler().fit_transform(np.asarray(X)[rows]), y[rows])
    return make_pipeline(StandardScaler(), SVC(**search.best_params_))


def half_split_accuracy(name, X, y):
    from sklearn.model_selection import train_test_split

    train_X, test_X, train_y, test_y = train_test_split(X, y, train_size=0.5, stratify=y, random_state=0)
    return classifier(name, train_X, train_y).fit(train_X, train_y).score(test_X, test_y)


def subset_accuracy(name, standard, y, columns):
    """Leave-one-out by a KD-tree; for naive Bayes, five folds, which is far less work than leave-one-out."""
    X = standard[:, columns]
    if name == "nearest":
        from sklearn.neighbors import KDTree

        return np.mean(y[KDTree(X).query(X, 2, return_distance=False)[:, 1]] == y)
    from sklearn.model_selection import cross_val_score

    return cross_val_score(classifier(name, X, y), X, y).mean()


def xrspatial_maps(image, window, levels=32):
    import xarray
    from xrspatial.glcm import glcm_texture

    metrics = ["contrast", "dissimilarity", "homogeneity", "energy", "correlation", "entropy"]
    grid = xarray.DataArray(grey(image), dims=("y", "x"))
    return glcm_texture(grid, metrics, window, levels=levels, angle=0).to_numpy()


XRSPATIAL_STATISTICS = "contrast,dissimilarity,inverse_difference_moment,angular_second_moment,correlation,entropy"
OTB_STATISTICS = (
    "angular_second_moment,entropy,correlation,inverse_difference_moment,contrast,"
    "cluster_shade,cluster_prominence,autocorrelation"
)


def window_loop(image, window, model):
    """Segmentation by hand: features for each window of a grid, and then one prediction."""
    windows = np.lib.stride_tricks.sliding_window_view(image, (window, window))[:: window // 4, :: window // 4]
    return model.predict([FEATURES["multiscale"][1](one.copy()) for line in windows for one in line])


def by_band(features, image):
    return np.concatenate([FEATURES[features][1](np.ascontiguousarray(band)) for band in np.moveaxis(image, -1, 0)])


def standardised(regressor):
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return TransformedTargetRegressor(make_pipeline(StandardScaler(), regressor), transformer=StandardScaler())


def tuned_kernel_ridge(width):
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import GridSearchCV, KFold

    grid = {"gamma": [0.03 / width, 0.2 / width, 1 / width], "alpha": [1e-3, 0.03, 1]}
    folds = KFold(5, shuffle=True, random_state=0)
    return standardised(GridSearchCV(KernelRidge(kernel="rbf"), grid, scoring="neg_mean_absolute_error", cv=folds))


def clusters_and_map(X, count=10):
    """UMAP's map, and k-means on it. The first call in a process compiles."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import scale
    from umap import UMAP

    places = UMAP(random_state=0, n_jobs=1).fit_transform(scale(X))
    return KMeans(count, n_init=3, random_state=0).fit_predict(places), places


def measured(images):
    return np.array([FEATURES["multiscale"][1](image) for image in images])


def numbers(images):
    """Learn each image's mean from the first half, and predict the rest."""
    X, half = measured(images), len(images) // 2
    return tuned_kernel_ridge(X.shape[1]).fit(X[:half], np.mean(images[:half], axis=(1, 2))).predict(X[half:])


def explore(images, count=6):
    return clusters_and_map(measured(images), count)


def defects(images):
    """Learn the windows of the first half, and give each window of the rest its distance from the nearest."""
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import scale

    grids = [np.lib.stride_tricks.sliding_window_view(image, (32, 32))[::16, ::16] for image in images]
    good, new = np.array_split(scale(measured(one.copy() for grid in grids for line in grid for one in line)), 2)
    return NearestNeighbors(n_neighbors=1).fit(good).kneighbors(new)[0]
