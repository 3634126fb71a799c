import pytest

from timetrial.common.text_files import as_text

WESTERN = ["DGX Å", "café", "Größe", "piñata", "maçã", "€5 – x", "éclair", ""]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_texts_are_decoded_as_they_were_saved(encoding):
    """Detectors of encodings misread each of these words in one form or another."""
    for word in WESTERN if encoding == "cp1252" else [*WESTERN, "猫", "кот"]:
        for text in (word, f"{word}\ndog\n", f"a.png;{word}\r\nb.png;dog\r\n" * 10):
            assert as_text(text.encode(encoding)) == text
