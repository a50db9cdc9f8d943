"""Writes Word files and PDFs for the tests, and reads them back."""

from zipfile import ZIP_DEFLATED, ZipFile

from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from voxcpm2_talker.text.documents.files import read_document

SCHEMAS = "http://schemas.openxmlformats.org"
NAMESPACES = (
    f'xmlns:w="{SCHEMAS}/wordprocessingml/2006/main" xmlns:m="{SCHEMAS}/officeDocument/2006/math" '
    f'xmlns:mc="{SCHEMAS}/markup-compatibility/2006" xmlns:a="{SCHEMAS}/drawingml/2006/main"'
)
LINKS = f"{SCHEMAS}/officeDocument/2006/relationships"
MAIN = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*runs, style=None, properties=""):
    """Returns a `w:p`. A run that is not XML is plain text."""
    properties += f'<w:pStyle w:val="{style}"/>' if style else ""
    content = "".join(each if each.startswith("<") else run(each) for each in runs)
    return f"<w:p><w:pPr>{properties}</w:pPr>{content}</w:p>"


def field(code, result):
    begin, separate, end = (
        f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>' for kind in ("begin", "separate", "end")
    )
    return f"{begin}<w:r><w:instrText>{code}</w:instrText></w:r>{separate}{result}{end}"


def table(*rows):
    cells = ("".join(f"<w:tc>{cell}</w:tc>" for cell in row) for row in rows)
    return "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in cells) + "</w:tbl>"


def text_box(content):
    """Returns a text box as Word writes it: twice, for new and old versions."""
    box = f"<w:txbxContent>{content}</w:txbxContent>"
    forms = f"<mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>"
    return f"<w:r><mc:AlternateContent>{forms}</mc:AlternateContent></w:r>"


def docx_files(body, **parts):
    """Returns the archive's files. `parts` holds the XML of "styles", "footnotes" and so on."""

    def links(targets):
        each = (
            f'<Relationship Id="{k}" Type="{LINKS}/{k}" Target="{v}"/>' for k, v in targets.items()
        )
        namespace = f"{SCHEMAS}/package/2006/relationships"
        return f'<Relationships xmlns="{namespace}">{"".join(each)}</Relationships>'

    return {
        "[Content_Types].xml": f'<Types xmlns="{SCHEMAS}/package/2006/content-types">'
        '<Default Extension="xml" ContentType="application/xml"/>'
        f'<Override PartName="/word/document.xml" ContentType="{MAIN}"/></Types>',
        "_rels/.rels": links({"officeDocument": "word/document.xml"}),
        # Word opens a file whose picture is missing.
        "word/_rels/document.xml.rels": links({k: f"{k}.xml" for k in parts} | {"image": "NULL"}),
        "word/document.xml": f"<w:document {NAMESPACES}><w:body>{body}</w:body></w:document>",
    } | {f"word/{k}.xml": f"<w:{k} {NAMESPACES}>{xml}</w:{k}>" for k, xml in parts.items()}


def write_zip(path, files):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


class Pdf:
    """A PDF of 600 by 800 points, written from the top. Courier's letters are 0.6 em wide."""

    def __init__(self, path, **options):
        self.path = path
        self.canvas = Canvas(str(path), pagesize=(600, 800), **options)

    def write(self, y, *lines, x=60, size=10, font="Courier"):
        """Writes lines 1.2 em apart. Text between two carets is raised."""
        for number, line in enumerate(lines):
            text = self.canvas.beginText(x, 800 - y - 1.2 * size * number)
            for index, part in enumerate(line.split("^")):
                text.setFont(font, size * (0.7 if index % 2 else 1))
                text.setRise(0.35 * size * (index % 2))
                text.textOut(part)
            self.canvas.drawText(text)

    def picture(self):
        self.canvas.drawImage(ImageReader(Image.new("L", (8, 8))), 0, 0, 600, 800)

    def bookmark(self, title, y=0, level=0):
        self.canvas.bookmarkHorizontalAbsolute(title, 800 - y)
        self.canvas.addOutlineEntry(title, title, level)

    def turn(self):
        self.canvas.showPage()

    def save(self):
        self.canvas.save()
        return self.path

    def read(self):
        return read_document(self.save(), None)


def texts(document):
    return [block.text for block in document.blocks]


def chapters(document):
    return [(block.chapter, block.text) for block in document.blocks if block.chapter]


def skipped(document):
    return [(each.reason, each.text) for each in document.skipped]
