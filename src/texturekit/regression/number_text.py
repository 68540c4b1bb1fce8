"""A target's values as text, whatever their size."""

_DIGITS = 4


def significant(value: float) -> str:
    """Four significant digits, with no exponent for the sizes that people read more easily without one.

    >>> significant(21.3456), significant(123456.7), significant(0.0000123456)
    ('21.35', '123,457', '1.235e-05')
    """
    return f"{value:,.0f}" if 10**_DIGITS <= abs(value) < 1e12 else f"{value:.{_DIGITS}g}"
