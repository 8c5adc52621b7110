"""A crate's public API, from rustdoc's pages. It leaves out what varies with the version of Rust."""

import re

from bs4 import BeautifulSoup

AUTO_TRAITS = re.compile(r"impl(<.*>)? (Send|Sync|Unpin) for ")


def page(path):
    html = path.read_text().split('<h2 id="blanket-implementations"')[0]
    soup = BeautifulSoup(html, "html.parser")
    for decoration in soup.select(".docblock, .tooltip, .hideme"):
        decoration.extract()
    for block in soup.select(".where, .code-attribute"):
        block.insert_before(" ")
        block.insert_after(" ")
    return soup


def code(element):
    """On one line, and the same wherever rustdoc broke the lines."""
    text = " ".join(element.get_text().split())
    text = re.sub(r",? \)", ")", text.replace("( ", "("))
    return text.replace(", }", " }").rstrip(",")


def declaration(soup):
    """A type that cannot gain a field or variant without breaking its users is one entry, with all of them."""
    whole = code(soup.select_one(".item-decl"))
    if not re.match(r"#\[non_exhaustive\]|pub struct .*\{.*/\* private fields \*/", whole):
        yield whole
        return
    yield whole.split(" {")[0]
    for member in soup.select(".structfield code, .variant > .code-header"):
        yield code(member)
    for field in soup.select(".sub-variant-field > span[id]"):
        yield f"{field['id'].split('.')[1]}.{code(field.code)}"


def members(soup):
    yield from declaration(soup)
    for header in soup.select("#implementations-list .code-header"):
        if not re.fullmatch(r"impl \w+", text := code(header)):
            yield text


def traits(soup):
    for header in soup.select("#trait-implementations-list .code-header"):
        if (text := code(header)).startswith("impl"):
            implementation = text
            if "StructuralPartialEq" not in text:
                yield text
        elif text.startswith("type "):
            yield f"{implementation} {{ {text} }}"
    yield from filter(AUTO_TRAITS.match, map(code, soup.select("#synthetic-implementations-list .code-header")))


def entries(directory, read):
    """`read` is `members` or `traits`."""
    # Not the directory's files, among which rustdoc leaves the pages of items that are gone.
    for link in page(directory / "all.html").select(".all-items a"):
        yield from (f"{link.get_text()}: {entry}" for entry in read(page(directory / link["href"])))
    if read is members:
        yield from map(code, page(directory / "index.html").select(".reexports code"))
