import pytest

from timetrial.common.text_files import as_text, find_delimiter

WESTERN = ["DGX Å", "café", "Größe", "piñata", "maçã", "€5 – x", "éclair", ""]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_texts_are_decoded_as_they_were_saved(encoding):
    """Detectors of encodings misread each of these words in one form or another."""
    for word in WESTERN if encoding == "cp1252" else [*WESTERN, "猫", "кот"]:
        for text in (word, f"{word}\ndog\n", f"a.png;{word}\r\nb.png;dog\r\n" * 10):
            assert as_text(text.encode(encoding)) == text


def test_an_empty_file_is_read_in_silence(caplog):
    assert (as_text(b""), as_text("".encode("utf-8-sig")), caplog.records) == ("", "", [])


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        ("Results, final\n\nname;time\na;1,5\nb;2,5\n", ";"),
        ("a;1,5\nb;2,5\n", ";"),
        ("text\tlabel\nYes, please\t1\nNo, no, no\t0\n", "\t"),
        ('text,label\n"a; b",1\n"c; d",0\ne | f,0\n', ","),
        ("a.jpg,cat|pet\nb.jpg,dog|pet\n", ","),
        ("one\ncolumn\n", None),
    ],
)
def test_the_delimiter_is_found_beside_titles_decimal_commas_and_sentences(text, delimiter):
    assert find_delimiter(text) == delimiter
