"""Every feature's name, IBSI's tag for it, and its meaning, in the order in which the kernels give them."""

from typing import NamedTuple


class Definition(NamedTuple):
    name: str
    tag: str  # empty for a feature that IBSI does not define
    meaning: str


def _of_a_distribution(value: str) -> list[Definition]:
    return [
        Definition("mean", "mean", f"the mean {value}"),
        Definition("variance", "var", f"the variance of the {value}s"),
        Definition("skewness", "skew", f"how far the {value}s trail off on the bright side"),
        Definition("kurtosis", "kurt", f"how heavy the tails of the {value}s are"),
        Definition("median", "median", f"the median {value}"),
        Definition("minimum", "min", f"the least {value}"),
        Definition("percentile_10", "p10", f"the {value} that a tenth are below"),
        Definition("percentile_90", "p90", f"the {value} that a tenth are above"),
        Definition("maximum", "max", f"the greatest {value}"),
        Definition("interquartile_range", "iqr", f"the spread of the middle half of the {value}s"),
        Definition("range", "range", f"the greatest {value} less the least"),
        Definition("mean_absolute_deviation", "mad", f"how far the {value}s lie from their mean"),
        Definition(
            "robust_mean_absolute_deviation", "rmad", f"how far the middle 80 % of {value}s lie from their mean"
        ),
        Definition("median_absolute_deviation", "medad", f"how far the {value}s lie from their median, on average"),
        Definition("coefficient_of_variation", "cov", f"the standard deviation of the {value}s over their mean"),
        Definition("quartile_coefficient_of_dispersion", "qcod", f"the {value}s' quartiles: their gap over their sum"),
    ]


STATISTICS = (
    *_of_a_distribution("value"),
    Definition("energy", "energy", "the sum of the squared values"),
    Definition("root_mean_square", "rms", "the root of the mean squared value"),
    Definition("pixel_count", "", "the number of pixels measured"),
)

HISTOGRAM = (
    *_of_a_distribution("grey level"),
    Definition("mode", "mode", "the commonest grey level"),
    Definition("entropy", "entropy", "how evenly the grey levels are used"),
    Definition("uniformity", "uniformity", "how much a few grey levels dominate"),
    Definition("maximum_gradient", "max_grad", "the histogram's steepest rise"),
    Definition("maximum_gradient_level", "max_grad_g", "the grey level of the histogram's steepest rise"),
    Definition("minimum_gradient", "min_grad", "the histogram's steepest fall"),
    Definition("minimum_gradient_level", "min_grad_g", "the grey level of the histogram's steepest fall"),
)

GLCM = (
    Definition("angular_second_moment", "energy", "how much a few pairs of levels dominate"),
    Definition("contrast", "contrast", "the mean squared difference between neighbours"),
    Definition("correlation", "corr", "the correlation between neighbours"),
    Definition("variance", "joint_var", "the variance of the paired levels"),
    Definition("inverse_difference_moment", "inv_diff_mom", "how alike neighbours are, by their squared difference"),
    Definition("sum_average", "sum_avg", "the mean sum of two neighbours"),
    Definition("sum_variance", "sum_var", "the variance of the sum of two neighbours"),
    Definition("sum_entropy", "sum_entr", "how varied the sums of two neighbours are"),
    Definition("entropy", "joint_entr", "how varied the pairs of levels are"),
    Definition("difference_variance", "diff_var", "the variance of the difference between neighbours"),
    Definition("difference_entropy", "diff_entr", "how varied the differences between neighbours are"),
    Definition("information_correlation_1", "info_corr1", "how much a level tells of its neighbour, from 0 down to -1"),
    Definition("information_correlation_2", "info_corr2", "how much a level tells of its neighbour, from 0 up to 1"),
    Definition("max_probability", "joint_max", "the share of the commonest pair of levels"),
    Definition("cluster_shade", "clust_shade", "how far the pairs trail off on the bright side"),
    Definition("cluster_prominence", "clust_prom", "how much very bright or very dark pairs stand out"),
    Definition("tsallis_entropy", "", "how varied the pairs of levels are, by Tsallis's entropy"),
    Definition("joint_average", "joint_avg", "the mean of the paired levels"),
    Definition("difference_average", "diff_avg", "the mean difference between neighbours"),
    Definition("dissimilarity", "dissimilarity", "the mean difference between neighbours"),
    Definition("inverse_difference", "inv_diff", "how alike neighbours are"),
    Definition("normalised_inverse_difference", "inv_diff_norm", "how alike neighbours are, for the number of levels"),
    Definition(
        "normalised_inverse_difference_moment",
        "inv_diff_mom_norm",
        "how alike neighbours are, by their squared difference and for the number of levels",
    ),
    Definition("inverse_variance", "inv_var", "how often neighbours differ, but only a little"),
    Definition("autocorrelation", "auto_corr", "the mean product of two neighbours"),
    Definition("cluster_tendency", "clust_tend", "the variance of the sum of two neighbours"),
    Definition("maximal_correlation_coefficient", "", "the most that any rescaling makes neighbours correlate"),
)


def _emphases(thing: str, things: str, size: str, small: str, large: str, tags: str) -> tuple[Definition, ...]:
    """List the features of emphasis.py, for `things` whose `size` is `small` or `large`. Only dependence has energy."""
    few = f"{things} of {small} {size}"
    many = f"{things} of {large} {size}"
    measure = f"{thing}_{size}" if thing != size else size
    features = [
        (f"{small}_{thing}_emphasis", f"how common {few} are"),
        (f"{large}_{thing}_emphasis", f"how common {many} are"),
        ("low_grey_level_emphasis", f"how common dark {things} are"),
        ("high_grey_level_emphasis", f"how common bright {things} are"),
        (f"{small}_{thing}_low_grey_level_emphasis", f"how common dark {few} are"),
        (f"{small}_{thing}_high_grey_level_emphasis", f"how common bright {few} are"),
        (f"{large}_{thing}_low_grey_level_emphasis", f"how common dark {many} are"),
        (f"{large}_{thing}_high_grey_level_emphasis", f"how common bright {many} are"),
        ("grey_level_non_uniformity", f"how many {things} share a typical one's level"),
        ("normalised_grey_level_non_uniformity", f"the chance that two {things} share their level"),
        (f"{measure}_non_uniformity", f"how many {things} share a typical one's {size}"),
        (f"normalised_{measure}_non_uniformity", f"the chance that two {things} share their {size}"),
        ("percentage", f"the {things} counted, as a share of the voxels"),
        ("grey_level_variance", f"the variance of the level of {things}"),
        (f"{measure}_variance", f"the variance of the {size} of {things}"),
        ("entropy", f"how varied {things} are in level and {size}"),
        ("energy", f"how much {things} of a few kinds dominate"),
    ]
    return tuple(Definition(name, tag, meaning) for (name, meaning), tag in zip(features, tags.split(), strict=False))


GLRLM = _emphases(
    *("run", "runs", "length", "short", "long"),
    "sre lre lgre hgre srlge srhge lrlge lrhge glnu glnu_norm rlnu rlnu_norm r_perc gl_var rl_var rl_entr",
)
GLSZM = _emphases(
    *("zone", "zones", "size", "small", "large"),
    "sze lze lgze hgze szlge szhge lzlge lzhge glnu glnu_norm zsnu zsnu_norm z_perc gl_var zs_var zs_entr",
)
GLDZM = _emphases(
    *("distance", "zones", "distance", "small", "large"),
    "sde lde lgze hgze sdlge sdhge ldlge ldhge glnu glnu_norm zdnu zdnu_norm z_perc gl_var zd_var zd_entr",
)
NGLDM = _emphases(
    *("dependence", "voxels", "dependence", "low", "high"),
    "lde hde lgce hgce ldlge ldhge hdlge hdhge glnu glnu_norm dcnu dcnu_norm dc_perc gl_var dc_var dc_entr dc_energy",
)

NGTDM = (
    Definition("coarseness", "coarseness", "how little voxels differ from their surroundings"),
    Definition("contrast", "contrast", "how wide the levels range, and how much voxels differ from their surroundings"),
    Definition("busyness", "busyness", "how quickly the level changes from voxel to voxel"),
    Definition("complexity", "complexity", "how many large, rapid changes of level there are"),
    Definition("strength", "strength", "how distinct and large the texture's patches are"),
)

PEAKS = (
    Definition("local", "peak_loc", "the mean value in a ball about the brightest voxel"),
    Definition("global", "peak_glob", "the greatest mean value in a ball about any voxel"),
)

IVH = (
    Definition("volume_at_10", "v10", "the share of the voxels above the lowest tenth of the range"),
    Definition("volume_at_90", "v90", "the share of the voxels in the highest tenth of the range"),
    Definition("intensity_at_10", "i10", "the least value that at most a tenth of the voxels reach"),
    Definition("intensity_at_90", "i90", "the least value that at most nine tenths of the voxels reach"),
    Definition("volume_difference", "diff_v10_v90", "the share of the voxels in the middle 80 % of the range"),
    Definition("intensity_difference", "diff_i10_i90", "the spread of the middle 80 % of the voxels"),
)
