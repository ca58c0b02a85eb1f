import pytest

from kerastrain.text import read_text

LEGACY = {
    "cp1252": "crème\nbrûlée",
    "cp1250": "żółć\nłoś",
    "cp1251": "кошка\nсобака",
    "cp1253": "γάτα\nσκύλος",
    "cp932": "良品\n不良品①",
    "cp949": "정상\n불량",
    "cp874": "แมวสีดำ\nสุนัขสีขาว",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_needs_no_guess(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("café\r\n猫\rdog\n".encode(encoding))
    assert read_text(tmp_path / "a.txt", warn=pytest.fail) == "café\n猫\ndog\n"


@pytest.mark.parametrize("encoding", LEGACY)
def test_a_guessed_code_page_is_reported(tmp_path, caplog, encoding):
    (tmp_path / "a.txt").write_bytes(LEGACY[encoding].encode(encoding))
    assert read_text(tmp_path / "a.txt") == LEGACY[encoding]
    assert "a.txt is not UTF-8" in caplog.text and LEGACY[encoding].split()[0] in caplog.text
    assert read_text(tmp_path / "a.txt", encoding, pytest.fail) == LEGACY[encoding]
