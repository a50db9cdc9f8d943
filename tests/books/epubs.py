"""Writes small EPUBs."""

import io
import zipfile

from PIL import Image

CONTAINER = """<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container"><rootfiles>
<rootfile full-path="OPS/book.opf"/></rootfiles></container>"""
PACKAGE = """<?xml version="1.0"?><package xmlns="http://www.idpf.org/2007/opf" version="{}.0">
<metadata xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>The Last Train</dc:title>
<dc:creator>Anonymous</dc:creator><meta name="cover" content="art"/></metadata>
<manifest>{}</manifest><spine toc="ncx">{}</spine>{}</package>"""
PAGE = """<?xml version="1.0" encoding="utf-8"?><html xmlns="http://www.w3.org/1999/xhtml"
xmlns:epub="http://www.idpf.org/2007/ops"><head><title>Not read</title></head>{}</html>"""


def picture(kind="JPEG"):
    Image.new("RGB", (32, 48), "navy").save(data := io.BytesIO(), kind)
    return data.getvalue()


def files_of(pages, contents, version=3):
    """`pages` has the body of each part by its name, and `contents` a title for each link."""
    front = '<body epub:type="frontmatter">' if version == 3 else "<body>"
    files = {"front.xhtml": PAGE.format(f"{front}<p>All rights reserved.</p></body>")}
    files |= {name: PAGE.format(f"<body>{body}</body>") for name, body in pages.items()}
    links = [name.replace(" ", "%20") for name in files]
    items = [f'<item id="p{n}" href="{link}"/>' for n, link in enumerate(links)]
    items += ['<item id="art" href="art.jpg" media-type="image/jpeg"/>']
    spine = "".join(f'<itemref idref="p{n}"/>' for n in range(len(links)))
    if version == 3:
        items += ['<item id="nav" href="nav.xhtml" properties="nav"/>']
        files["nav.xhtml"], spine, guide = _nav(contents), '<itemref idref="nav"/>' + spine, ""
    else:
        items += ['<item id="ncx" href="toc.ncx"/>']
        files["toc.ncx"] = _ncx(contents)
        guide = '<guide><reference type="copyright-page" href="front.xhtml"/></guide>'
    files |= {
        "book.opf": PACKAGE.format(version, "".join(items), spine, guide),
        "art.jpg": picture(),
    }
    return {"META-INF/container.xml": CONTAINER} | {f"OPS/{n}": f for n, f in files.items()}


def _nav(contents):
    items = "".join(f'<li><a href="{link}">{title}</a></li>' for link, title in contents.items())
    return PAGE.format(f'<body><h1>Contents</h1><nav epub:type="toc"><ol>{items}</ol></nav></body>')


def _ncx(contents):
    point = '<navPoint><navLabel><text>{1}</text></navLabel><content src="{0}"/></navPoint>'
    points = "".join(point.format(*entry) for entry in contents.items())
    return f'<ncx xmlns="http://www.daisy.org/z3986/2005/ncx/"><navMap>{points}</navMap></ncx>'


def write_epub(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", "application/epub+zip")
        for name, content in files.items():
            archive.writestr(name, content)
    return path
