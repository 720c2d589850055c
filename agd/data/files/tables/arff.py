"""ARFF, Weka's format: declarations of the columns, and then rows that are nearly CSV.

SciPy's reader takes no text columns and names no line in an error, so the rows go to the reader of CSV.
"""

import re
from dataclasses import replace

from agd.data.files.tables.layout.hints import LayoutHints
from agd.data.files.tables.layout.text_layout import TextLayout
from agd.data.files.tables.line_blocks import SAMPLE_BYTES, LineBlock

_START = re.compile(rb"(?:\s*+%.*+)*+\s*@relation\s", re.IGNORECASE)
_DATA = re.compile(rb"^[ \t]*@data[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
_ATTRIBUTE = re.compile(r"""^\s*@attribute\s+(?:(['"])((?:\\.|.)*?)\1|([^\s{]+))\s*(\S)""", re.I | re.M)
_QUOTED_OR_COMMENT = re.compile(rb"""(?<![^\s,])(?:(['"])((?:\\.|.)*?)\1|%.*)""")
_ESCAPE = r"""\\(['"\\%])"""


def is_arff(block: LineBlock) -> bool:
    return bool(_START.match(block.content))


def arff_layout(block: LineBlock, hints: LayoutHints) -> TextLayout:
    """Return the layout that the declarations in the file's first block give."""
    if hints.header is False:
        raise ValueError("is ARFF, which always names its columns; leave out --no-header")
    content = block.all_content()
    if not (data := _DATA.search(content)):
        raise ValueError("begins as ARFF does, but has no line that says @data")
    if re.search(rb"^[ \t]*\{", content[data.end() : data.end() + SAMPLE_BYTES], re.MULTILINE):
        raise ValueError("is sparse ARFF, which is not read; save it as dense ARFF, CSV or LIBSVM text")
    head = content[: data.end()].decode(errors="replace")
    if not (attributes := _ATTRIBUTE.findall(head)):
        raise ValueError("begins as ARFF does, but declares no @attribute")
    names = [re.sub(_ESCAPE, r"\1", in_quotes) or bare for _, in_quotes, bare, _ in attributes]
    nominal = tuple(at for at, (*_, kind) in enumerate(attributes) if kind == "{")
    first_line = block.first_line + head.count("\n") + 1
    width = len(names)
    return TextLayout(hints.separator or ",", ".", names, first_line, width, width, categorical=nominal)


def as_csv(block: LineBlock) -> LineBlock:
    """Return the block without comments, and with its cells quoted as in CSV. Each line keeps its number."""
    content = block.all_content()
    if any(mark in content for mark in (b"'", b"%", b"\\")):
        content = _QUOTED_OR_COMMENT.sub(_requoted, content)
    return replace(block, content=content, path=None)


def _requoted(found: re.Match[bytes]) -> bytes:
    if found[1] is None:
        return b""
    return b'"' + re.sub(_ESCAPE.encode(), rb"\1", found[2]).replace(b'"', b'""') + b'"'
