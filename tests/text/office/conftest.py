import pytest

from tests.text.office.files import Pdf, docx_files, write_zip
from voxcpm2_talker.text.documents.files import read_document


@pytest.fixture
def word(tmp_path):
    """Returns a function that saves a Word file from its XML, and reads it."""

    def read(*body, **parts):
        return read_document(
            write_zip(tmp_path / "a.docx", docx_files("".join(body), **parts)), None
        )

    return read


@pytest.fixture
def pdf(tmp_path):
    return Pdf(tmp_path / "a.pdf")
