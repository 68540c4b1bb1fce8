from pathlib import Path

import pytest

from texturekit.image.channels import ChannelRules
from texturekit.models.archive import Archive, read_archive, write_archive
from texturekit.models.file import FORMAT, read_model, save_model

HERE = Path(__file__).parent
FORMAT_1_RULES = ChannelRules(
    prefer_rgb=True, apply_display_colours=True, trust_alpha_tag=True, skip_alpha_in_numbers=True, stored_values=True
)
FORMAT_2_RULES = ChannelRules(stored_values=True)


@pytest.mark.parametrize(
    ("path", "rules"), [("saved_1_channels/one_band.tkm", FORMAT_1_RULES), ("saved_2/channels.tkm", FORMAT_2_RULES)]
)
def test_a_model_keeps_its_channel_rules_when_it_is_saved_again(tmp_path, path, rules):
    model = read_model(HERE / path)
    assert model.inputs.reading.rules == rules
    save_model(model, tmp_path / "again.tkm")
    document = read_archive(tmp_path / "again.tkm").document
    assert document["format"] == FORMAT
    assert "photographic" not in document
    assert read_model(tmp_path / "again.tkm").inputs.reading == model.inputs.reading


def test_a_model_that_went_from_format_one_to_two_keeps_the_rules_of_format_one(tmp_path):
    archive = read_archive(HERE / "saved_2/kernel.tkm")
    document = archive.document | {"photographic": True, "channels": None}
    write_archive(Archive(document, archive.arrays), tmp_path / "two.tkm")
    assert read_model(tmp_path / "two.tkm").inputs.reading.rules == FORMAT_1_RULES


def test_a_defect_model_of_format_two_keeps_reading_stored_values(tmp_path):
    save_model(read_model(HERE.parent / "anomaly/saved/parts.tkm"), tmp_path / "again.tkm")
    assert read_model(tmp_path / "again.tkm").request().reading.rules == FORMAT_2_RULES
