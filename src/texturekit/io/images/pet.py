"""PET values as body-weight standardised uptake values (SUV), in g/ml.

SUV = activity concentration × body weight / injected dose, with the dose decayed to the time that the values refer to.

References
----------
QIBA FDG-PET/CT Technical Committee, "Vendor-neutral pseudo-code for SUV calculation". DICOM PS3.3, section C.8.9.
"""

import math
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import Any

from texturekit._core.errors import InputError

SUV = "body-weight SUV"
_BECQUERELS = "Bq/ml"
# By DICOM's Units, and by the UCUM codes of real-world value maps.
_UNIT_NAMES = {"BQML": _BECQUERELS, "GML": SUV, "g/ml{SUVbw}": SUV, "{SUVbw}g/ml": SUV, "CNTS": "counts"}

_GE_SCAN_START = 0x0009100D
_PHILIPS_SUV_PER_COUNT = 0x70531000
_PHILIPS_BECQUERELS_PER_COUNT = 0x70531009

_MOST_KILOGRAMS = 1000  # a larger weight is in grams
_LEAST_BECQUERELS = 1e5  # a smaller dose is in MBq, as enhanced PET gives it
_MOST_BECQUERELS = 1e10  # more than a therapy gives
# In Bq for each gram of the body. Usual doses are over 1,000, and one in mCi that is taken for MBq gives about 150.
_LEAST_DOSE = 300
_LEAST_LASTING_DOSE = 30  # a tracer that lasts for days is given in a tenth of the dose
# A longer wait after the injection is an error in the times. After 4 half-lives, 6 % of the dose is left.
_MOST_HALF_LIVES = 4
_MOST_BRIEF_HALF_LIVES = 10  # for a tracer that decays during the scan itself, such as rubidium
_LONGEST_SCAN = 3 * 3600  # seconds
_EARLY_START = 3600  # seconds by which a dynamic scan may start before the injection
_DAY = 86400
_SHORT_HALF_LIFE = 4 * 3600  # seconds; a tracer that lasts longer may be scanned days after the injection


def unit_name(dataset: Any, mapped_unit: str = "") -> str:
    """Return the unit of a PET file's values. `mapped_unit` is that of its real-world value map, if it has one."""
    code = mapped_unit or dataset.get("Units") or "an unstated unit"
    if code == "GML" and (dataset.get("SUVType") or "BW") != "BW":
        return f"SUV of type {dataset.SUVType}"
    return _UNIT_NAMES.get(code, str(code))


def suv_factors(datasets: Sequence[Any], unit: str) -> list[float]:
    """Return what each slice's values, which are in `unit`, are multiplied by to give SUV.

    Raise `InputError` if the files lack something that SUV needs.
    """
    if unit == SUV:
        return [1.0] * len(datasets)
    starts = [_moment(dataset, "Acquisition") for dataset in datasets]
    first_start = min(filter(None, starts), default=None)
    return [_suv_factor(dataset, unit, first_start) for dataset in datasets]


def _suv_factor(dataset: Any, unit: str, first_start: datetime | None) -> float:
    becquerels = 1.0
    if unit == "counts":
        if suv_per_count := float(_private_text(dataset, _PHILIPS_SUV_PER_COUNT) or 0):
            return suv_per_count
        becquerels = float(_private_text(dataset, _PHILIPS_BECQUERELS_PER_COUNT) or 0)
    if unit not in (_BECQUERELS, "counts") or not becquerels:
        raise InputError("the files give no factor from that unit")
    if "ATTN" not in (dataset.get("CorrectedImage") or ["ATTN"]) or dataset.get("AttenuationCorrected") == "NO":
        raise InputError("the scan is not corrected for attenuation")
    weight = _positive(dataset, "PatientWeight")
    grams = weight if weight > _MOST_KILOGRAMS else 1000 * weight
    return becquerels * grams / _decayed_dose(dataset, grams, first_start)


def _injected_dose(tracer: Any, grams: float) -> float:
    """Return the dose in Bq. One that nobody would inject into a body of this weight was typed in another unit."""
    stated = _positive(tracer, "RadionuclideTotalDose")
    dose = stated * 1e6 if stated < _LEAST_BECQUERELS else stated
    is_lasting = float(tracer.get("RadionuclideHalfLife") or 0) > _SHORT_HALF_LIFE
    least = _LEAST_LASTING_DOSE if is_lasting else _LEAST_DOSE
    if not least * grams <= dose <= _MOST_BECQUERELS:
        raise InputError(f"a RadionuclideTotalDose of {stated:g} is not plausible in Bq or MBq for {grams / 1000:g} kg")
    return dose


def _decayed_dose(dataset: Any, grams: float, first_start: datetime | None) -> float:
    """Return the dose in Bq, at the time to which the scanner corrected the values."""
    tracer = (dataset.get("RadiopharmaceuticalInformationSequence") or [{}])[0]
    dose = _injected_dose(tracer, grams)
    correction = dataset.get("DecayCorrection")
    if correction == "ADMIN":
        return dose
    half_life = _positive(tracer, "RadionuclideHalfLife")
    if correction == "START":
        reference = _scan_start(dataset, first_start, half_life)
    elif correction == "NONE":
        reference = _mean_count_time(dataset, half_life)
    elif dataset.get("DecayCorrected") == "YES":  # enhanced PET
        reference = _parsed(dataset.get("DecayCorrectionDateTime"), dataset)
    else:
        raise InputError("the files give no DecayCorrection")
    if reference is None:
        raise InputError("the files do not say when the scan was made")
    return dose * 2 ** (-_seconds_since_injection(dataset, tracer, reference, half_life) / half_life)


def _scan_start(dataset: Any, first_start: datetime | None, half_life: float) -> datetime | None:
    """Return when the scan began.

    The series' own time serves if it is shortly before the first acquisition. It is later if the series was processed
    again, and may be anything if the files were anonymised.
    """
    series = _moment(dataset, "Series")
    if series and (first_start is None or 0 <= (first_start - series).total_seconds() <= _LONGEST_SCAN):
        return series
    is_ge = str(dataset.get("Manufacturer")).upper().startswith("GE")
    if is_ge and (start := _parsed(_private_text(dataset, _GE_SCAN_START), dataset)):
        return start
    counted = _mean_count_time(dataset, half_life)
    if counted and dataset.get("FrameReferenceTime"):
        return counted - timedelta(milliseconds=float(dataset.FrameReferenceTime))
    return first_start


def _mean_count_time(dataset: Any, half_life: float) -> datetime | None:
    """Return when the decaying activity equalled its mean over the slice's exposure."""
    start = _moment(dataset, "Acquisition")
    seconds = float(dataset.get("ActualFrameDuration") or 0) / 1000
    if start is None or seconds <= 0:
        return None
    rate = math.log(2) / half_life
    return start + timedelta(seconds=math.log(rate * seconds / -math.expm1(-rate * seconds)) / rate)


def _seconds_since_injection(dataset: Any, tracer: Any, reference: datetime, half_life: float) -> float:
    """Return the time from the injection to `reference`.

    The injection's date is often missing, or was not shifted with the others when the files were anonymised. The times
    of day then serve, also across midnight.
    """
    longest = max(_MOST_HALF_LIVES * half_life, min(_MOST_BRIEF_HALF_LIVES * half_life, _LONGEST_SCAN))
    injection = _parsed(tracer.get("RadiopharmaceuticalStartDateTime"), dataset)
    if injection:
        seconds = (reference - injection).total_seconds()
        if -_EARLY_START <= seconds <= longest:
            return seconds
    if clock := tracer.get("RadiopharmaceuticalStartTime"):
        injection = _parsed(f"{reference:%Y%m%d}{clock}", dataset) or injection
    if injection is None:
        raise InputError("the files give no RadiopharmaceuticalStartTime")
    if half_life > _SHORT_HALF_LIFE:
        raise InputError("the tracer lasts for days, and the files do not give the day of its injection")
    seconds = ((reference - injection).total_seconds() + _EARLY_START) % _DAY - _EARLY_START
    if seconds > longest:
        raise InputError("the times of the injection and the scan do not fit together")
    return seconds


def _moment(dataset: Any, event: str) -> datetime | None:
    """Return the date and time of the "Series" or the "Acquisition". Any day serves where the dates were removed."""
    clock = dataset.get(f"{event}Time")
    day = dataset.get(f"{event}Date") or dataset.get("SeriesDate") or dataset.get("AcquisitionDate") or "19000101"
    return _parsed(f"{day}{clock}", dataset) if clock else None


def _parsed(text: Any, dataset: Any) -> datetime | None:
    """Return a DICOM date and time on the scanner's own clock.

    A date with no time of day gives None. So does exactly midnight, which programs write in place of a removed time.
    """
    from pydicom.valuerep import DT

    digits = str(text or "").replace(":", "").strip()
    if len(digits) < len("YYYYMMDDHH"):
        return None
    moment: Any = DT(digits)
    if moment.time() == time.min:
        return None
    if moment.tzinfo and (offset := dataset.get("TimezoneOffsetFromUTC")):
        moment = datetime.fromtimestamp(moment.timestamp(), datetime.strptime(offset, "%z").tzinfo)
    return datetime.combine(moment.date(), moment.time())


def _positive(holder: Any, name: str) -> float:
    value = float(holder.get(name) or 0)
    if not 0 < value < math.inf:
        raise InputError(f"the files give no {name}")
    return value


def _private_text(dataset: Any, tag: int) -> str:
    """Return a vendor's element as text. It comes as bytes from a file that does not state its elements' types."""
    value = dataset[tag].value if tag in dataset else None
    return value.decode("latin-1").strip("\0 ") if isinstance(value, bytes) else str(value or "")
