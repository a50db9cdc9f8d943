"""What is spoken of a Word file, and what is listed as skipped."""

import docx
import pytest

from tests.text.office.files import (
    SCHEMAS,
    chapters,
    docx_files,
    field,
    paragraph,
    run,
    skipped,
    table,
    text_box,
    texts,
    write_zip,
)
from voxcpm2_talker import Book
from voxcpm2_talker.text.documents.files import read_document

RAISED = '<w:vertAlign w:val="superscript"/>'


def style(name, content):
    return f'<w:style w:styleId="{name}">{content}</w:style>'


def item(text, name=1, level=0):
    numbered = f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{name}"/></w:numPr>'
    return paragraph(text, properties=numbered)


def test_a_file_from_words_own_template_has_its_title_author_and_chapters(tmp_path):
    source = docx.Document()
    source.core_properties.title = "Tides"
    source.core_properties.author = "Zoë Lee"
    source.sections[0].header.paragraphs[0].text = "Draft"
    for heading in ("Ebb", "Flow"):
        source.add_heading(heading)
        source.add_paragraph("Look", "List Number")
    source.save(tmp_path / "A.DOCX")
    book = Book.read(tmp_path / "A.DOCX")
    assert (book.title, book.author) == ("Tides", "Zoë Lee")
    assert list(map(str, book.skipped)) == ["header: Draft"]
    assert [(each.chapter, each.text) for each in book.preview()] == [
        ("Ebb", "Ebb."),
        ("Ebb", "1. Look."),
        ("Flow", "Flow."),
        ("Flow", "2. Look."),
    ]


def test_localized_and_derived_styles_and_outline_levels_give_chapters(word):
    styles = style("berschrift1", '<w:name w:val="heading 1"/>')
    styles += style("Mine", '<w:name w:val="Mine"/><w:basedOn w:val="berschrift1"/>')
    styles += style("Plain", '<w:basedOn w:val="Mine"/><w:pPr><w:outlineLvl w:val="9"/></w:pPr>')
    styles += style("Loop", '<w:basedOn w:val="Loop"/>') + style("Titel", '<w:name w:val="Title"/>')
    names = ("Titel", "berschrift1", "Mine", "Plain", "Loop", "Heading2")
    direct = paragraph("Direct", properties='<w:outlineLvl w:val="0"/>')
    document = word(*(paragraph(name, style=name) for name in names), direct, styles=styles)
    assert [title for title, _ in chapters(document)] == ["Titel", "berschrift1", "Mine", "Direct"]
    assert document.title == "Titel"


def test_typed_headings_give_chapters_where_no_style_does(word):
    document = word(*map(paragraph, ("Chapter 1", "Rain.", "* * *", "Chapter 2", "Sun.")))
    assert [title for title, _ in chapters(document)] == ["Chapter 1", "Chapter 2"]
    assert document.blocks[2].kind == "rule"


def test_lists_are_counted_as_word_shows_them(word):
    levels = [("upperRoman", "%1."), ("lowerLetter", "%1(%2)"), ("bullet", "o")]
    numbering = "".join(
        f'<w:lvl w:ilvl="{i}"><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for i, (form, text) in enumerate(levels)
    )
    numbering = f"""<w:abstractNum w:abstractNumId="7">{numbering}</w:abstractNum>
        <w:num w:numId="1"><w:abstractNumId w:val="7"/></w:num>
        <w:num w:numId="2"><w:abstractNumId w:val="7"/>
        <w:lvlOverride w:ilvl="0"><w:startOverride w:val="5"/></w:lvlOverride></w:num>"""
    places = [(1, 0), (1, 1), (1, 1), (1, 2), (1, 0), (1, 1), (2, 0), (2, 0), (0, 0)]
    document = word(*(item("x", *place) for place in places), numbering=numbering)
    assert texts(document) == [
        "1. x",
        "1(a) x",
        "1(b) x",
        "x",
        "2. x",
        "2(a) x",
        "5. x",
        "6. x",
        "x",
    ]


def test_a_row_is_one_item_unless_the_table_is_a_layout(word):
    rows = [map(paragraph, ("Ann", "", "31")), [paragraph("One.") + paragraph("Two.")]]
    blocks = word(table(*rows)).blocks
    assert [(b.text, b.kind) for b in blocks] == [
        ("Ann, 31", "item"),
        ("One.", "paragraph"),
        ("Two.", "paragraph"),
    ]


def test_links_controls_fields_and_text_boxes_are_spoken_once(word):
    link = f"<w:hyperlink>{run('the map')}</w:hyperlink>"
    control = f"<w:sdt><w:sdtContent>{run(' of Ann')}</w:sdtContent></w:sdt>"
    box = text_box(paragraph("Aside."))
    document = word(paragraph("See ", box, link, control, field("REF _Ref1", run(" in Table 2."))))
    assert texts(document) == ["See the map of Ann in Table 2.", "Aside."]
    assert not document.skipped


def test_tracked_changes_are_accepted(word):
    deleted = (
        "<w:del><w:r><w:delText>co</w:delText></w:r><w:r><w:delText>ld</w:delText></w:r></w:del>"
    )
    moved = f"<w:moveFrom>{run('today')}</w:moveFrom>"
    first = paragraph(
        "It is ",
        deleted,
        f"<w:ins>{run('warm')}</w:ins>",
        moved,
        properties="<w:rPr><w:del/></w:rPr>",
    )
    document = word(first, paragraph(f"<w:moveTo>{run(' today.')}</w:moveTo>"))
    assert texts(document) == ["It is warm today."]
    assert skipped(document) == [("deleted text", "cold"), ("deleted text", "today")]


def test_text_is_hidden_directly_or_by_a_style(word):
    shown = run("Shown.", '<w:vanish w:val="0"/>')
    document = word(
        paragraph(run("one", "<w:vanish/>"), "Seen.", run("two", '<w:rStyle w:val="H"/>')),
        paragraph("three", shown, style="H"),
        styles=style("H", "<w:rPr><w:vanish/></w:rPr>"),
    )
    assert texts(document) == ["Seen.", "Shown."]
    assert skipped(document) == [("hidden text", each) for each in ("one", "two", "three")]


def test_notes_comments_heads_and_contents_are_listed(word):
    contents = field(
        ' TOC \\o "1-3"', run("Ebb 1") + "</w:p><w:p>" + field("PAGEREF a", run("Flow 2"))
    )
    document = word(
        paragraph(contents),
        paragraph("In 1850.", '<w:r><w:footnoteReference w:id="2"/></w:r>', " Later."),
        **{kind: paragraph(f"A {kind}") for kind in ("header", "footer")},
        **{f"{kind}s": paragraph(f"A {kind}") for kind in ("footnote", "endnote", "comment")},
    )
    assert texts(document) == ["In 1850. Later."]
    assert skipped(document) == [
        *(("table of contents", each) for each in ("Ebb 1", "Flow 2")),
        *((kind, f"A {kind}") for kind in ("header", "footer", "footnote", "endnote", "comment")),
    ]


@pytest.mark.parametrize(
    ("before", "above", "spoken", "marks"),
    [
        ("10", "3", "10³", []),
        ("10", "-12", "10⁻¹²", []),
        ("5 km", "2", "5 km²", []),
        ("the 2", "nd", "the 2nd", []),
        ("x", "n", "x n", []),
        ("in 1850.", "3", "in 1850.", ["3"]),
        ("as shown", "4,5", "as shown", ["4,5"]),
    ],
)
def test_raised_text_never_joins_a_number(word, before, above, spoken, marks):
    document = word(paragraph(before, *(run(each, RAISED) for each in above)))
    assert texts(document) == [spoken]
    assert skipped(document) == [("note mark", mark) for mark in marks]


def test_an_equation_keeps_its_powers_and_fractions(word):
    def part(name, text):
        return f"<m:{name}><m:r><m:t>{text}</m:t></m:r></m:{name}>"

    power = f"<m:sSup>{part('e', '10')}{part('sup', '3')}</m:sSup>"
    fraction = f"<m:f><m:fPr/>{part('num', 'a+1')}{part('den', '2')}</m:f>"
    root = f"<m:rad><m:deg/>{part('e', '9')}</m:rad>"
    assert texts(word(paragraph(f"<m:oMath>{power}{fraction}{root}</m:oMath>"))) == [
        "10³ (a+1)/2 √9"
    ]


def test_initials_ruby_and_special_characters_stay_in_their_words(word):
    ruby = f"<w:rt>{run('かんじ')}</w:rt><w:rubyBase>{run('漢字')}</w:rubyBase>"
    ruby = f"<w:r><w:ruby>{ruby}</w:ruby></w:r>"
    signs = (
        '<w:r><w:noBreakHyphen/><w:t>5</w:t><w:tab/><w:sym w:font="Symbol" w:char="F06D"/></w:r>'
    )
    document = word(
        paragraph("T", properties='<w:framePr w:dropCap="drop"/>'),
        paragraph("he tr", "<w:r><w:softHyphen/></w:r>", "ain\u00a0A", signs, "m"),
        paragraph(ruby, "と", field(r"EQ \* jc2 \o\ad(\s\up 9(かな),仮名)", "")),
    )
    assert texts(document) == ["The train A-5 μm", "漢字と仮名"]
    assert skipped(document) == [("ruby reading", "かんじ"), ("ruby reading", "かな")]


def test_what_cannot_be_spoken_is_listed(word):
    unfilled = "<w:sdtPr><w:showingPlcHdr/></w:sdtPr>"
    hint = f"<w:sdt>{unfilled}<w:sdtContent>{run('Click')}</w:sdtContent></w:sdt>"
    objects = (
        '<w:r><a:docPr descr="A cat"/><w:object/><w:sym w:font="Wingdings" w:char="F04A"/></w:r>'
    )
    document = word(paragraph("Hi.", objects, hint), diagramData="<a:p><a:t>Plan</a:t></a:p>")
    assert texts(document) == ["Hi."]
    assert list(map(str, document.skipped)) == [
        "picture: A cat",
        "embedded object",
        "placeholder: Click",
        "symbol without a Unicode meaning: U+FFFD",
        "diagram: Plan",
    ]


def test_strict_open_xml_is_read(tmp_path):
    files = docx_files(paragraph("Hello."))
    for kind in ("wordprocessingml", "officeDocument"):
        usual, strict = f"{SCHEMAS}/{kind}/2006/", f"http://purl.oclc.org/ooxml/{kind}/"
        files = {name: xml.replace(usual, strict) for name, xml in files.items()}
    assert texts(read_document(write_zip(tmp_path / "a.docx", files), None)) == ["Hello."]


def test_a_headings_roman_numeral_is_spelled(word):
    document = word(paragraph("Chapter XIV", style="Heading1"))
    assert chapters(document) == [("Chapter XIV", "Chapter fourteen")]
