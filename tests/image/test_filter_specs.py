"""The text that names a filter."""

import random
import re
import subprocess
import sys

import pytest

from texturekit import InputError
from texturekit.image.filters.spec import LAWS_KERNELS, PADDINGS, filter_from_tag, parse_filter, parse_filters


def random_spec(rng):
    def number():
        return rng.choice([str(rng.randint(1, 9)), f"{rng.uniform(0.1, 9):.2f}", repr(10 ** rng.uniform(-20, 20))])

    direction = rng.choice([f"angle={number()}", f"angle=-{number()}", "angle=0", "step=22.5"])
    kernels = "".join(rng.choices(list(LAWS_KERNELS), k=rng.randint(2, 3)))
    kind, needed, optional = rng.choice(
        [
            ("mean", [f"size={rng.randrange(1, 20, 2)}"], ["planar"]),
            ("log", [f"sigma={number()}"], [f"truncate={number()}", "planar"]),
            ("laws", [f"kernels={kernels}"], ["invariant", f"energy={rng.randint(0, 9)}", "planar"]),
            ("gabor", [f"sigma={number()}", f"wavelength={number()}", direction], [f"gamma={number()}", "planes"]),
            ("wavelet", [f"name={rng.choice(['db3', 'bior1.3'])}"], ["level=2", "band=LH", "invariant", "planar"]),
            ("simoncelli", [f"level={rng.randint(1, 8)}"], ["planar"]),
        ]
    )
    keys = needed + [key for key in [*optional, f"padding={rng.choice(PADDINGS)}"] if rng.random() < 0.5]
    return f"{kind}:{','.join(rng.sample(keys, len(keys)))}"


def test_a_filter_comes_back_from_its_spec_and_from_its_tag():
    rng = random.Random(1)
    for _ in range(1000):
        one = parse_filter(random_spec(rng))
        assert parse_filter(one.spec) == one == filter_from_tag(one.tag)
        assert not set(one.tag) & set("@=, ")


def test_a_damaged_spec_is_a_filter_or_gets_one_line():
    rng = random.Random(2)
    refused = 0
    for _ in range(3000):
        text = random_spec(rng)
        cut = rng.randrange(len(text))
        text = text[:cut] + rng.choice([*",=:-. \n09é", "", "nan", "e999"]) + text[cut + rng.randint(0, 3) :]
        try:
            one = parse_filter(text)
            assert filter_from_tag(one.tag) == one
            one.check(3, (2.0, 0.5, 0.5))
        except InputError as error:
            refused += 1
            assert "\n" not in str(error)
    assert 2000 < refused < 3000


def test_one_filter_has_one_spec():
    assert parse_filter("log: padding=mirror, truncate=4.0, sigma=2.0").spec == "log:sigma=2"
    assert parse_filter("wavelet:invariant,band=llh,name=db3").tag == "wavelet_name-db3_band-LLH_invariant"
    assert filter_from_tag("original").spec == "original"


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ("gabour:sigma=1", "unknown filter 'gabour'; did you mean gabor?"),
        ("LoG:sigma=1", "did you mean log?"),
        ("", "choose from original, mean, log"),
        ("log:sigam=1", "unknown key 'sigam'; did you mean sigma?"),
        ("wavelet:name=har", "unknown wavelet 'har'; did you mean haar?"),
        ("mean:size=3,padding=zeros", "did you mean zero?"),
        ("log:sigma=1,sigma=2", "sigma is given twice"),
        ("log:sigma=1,", "a key is empty"),
        ("log:sigma=", "sigma needs a value"),
        ("log", "it needs sigma"),
        ("log:sigma=0", "sigma must be above 0"),
        ("log:sigma=inf", "sigma must be a number"),
        ("log:sigma=1,planar=0", "planar takes no value"),
        ("original:planar", "original takes no keys"),
        ("mean:size=4", "size must be odd"),
        ("mean:size=1001", "from 1 to 513"),
        ("laws:kernels=L5X5", "kernels must be one of L3"),
        ("wavelet:name=haar,band=LM", "band must be all, or L or H"),
        ("gabor:sigma=1,wavelength=2,angle=0,step=45", "give either angle"),
        ("gabor:sigma=1,wavelength=2", "give either angle"),
        ("gabor:sigma=1,wavelength=2,step=50", "divide 360"),
        ("gabor:sigma=1,wavelength=2,step=45,planes,planar", "give one of them"),
        (["log:sigma=1", "log:sigma=1.0"], "give each filter once"),
        (["wavelet:name=haar", "wavelet:name=haar,band=HH"], "repeats wavelet:name=haar"),
        (5, "a filter is a text"),
    ],
)
def test_a_bad_spec_is_named(specs, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_filters(specs)


@pytest.mark.parametrize(
    ("spec", "ndim", "spacing", "message"),
    [
        ("laws:kernels=L5E5", 3, None, "names 2 axes, but it filters along 3; name 3, or add planar"),
        ("wavelet:name=haar,band=LLH", 2, None, "names 3 axes"),
        ("gabor:sigma=1,wavelength=2,step=45,planes", 2, None, "planes needs a volume"),
        ("log:sigma=5", 2, (0.01, 0.01), "the limit of 256 voxels"),
        ("log:sigma=1e308", 2, None, "the limit of 256 voxels"),
        ("wavelet:name=db20,level=5", 2, None, "the limit of 256 voxels"),
        ("log:sigma=1", 2, (30, 30), "sigma is under 0.25 of a voxel"),
    ],
)
def test_a_filter_that_does_not_suit_the_image_is_refused(spec, ndim, spacing, message):
    with pytest.raises(InputError, match=message):
        parse_filter(spec).check(ndim, spacing)


def test_a_wavelet_stands_for_its_distinct_bands():
    def bands(spec, ndim):
        return [view.band for view in parse_filter(spec).views(ndim)]

    assert bands("wavelet:name=haar,planar", 3) == ["LL", "LH", "HL", "HH"]
    assert bands("wavelet:name=haar,invariant", 3) == ["LLL", "LLH", "LHH", "HHH"]


def test_specs_load_without_numpy():
    script = "import sys, texturekit.image.filters.spec; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
