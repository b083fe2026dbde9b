"""A workbook's zip archive: held to the limit on size, and rewritten where fastexcel would fail or misread it."""

import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce

from app.settings import Settings
from app.tabular.upload import check_size

_CELL_BYTES = 16
_CELL_PLACE = re.compile(rb"""r=["']([A-Za-z]{0,7})(\d{1,10})["'][^>/]{0,200}>""")
_SHARED_TEXT = re.compile(rb"""t=["']s["'][^>]{0,200}>\s*<(?:\w+:)?v>(\d{1,10})<""")
_NO_RESULT = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_ERROR_TYPE = re.compile(rb"""t=(?:"e"|'e')(?=[^<>]{0,200}>)""")
_FORMULA = re.compile(rb'(<c r="([A-Z]{1,3})\d{1,10}"[^<>]{0,200}><f[^<>]{0,200}>(?:[^<]*+</f>)?)<v>([^<]*+)</v>')
# Elapsed time ([h]:mm, mm:ss), as a format's code or as the number of a built-in format.
_DURATION_CODE = re.compile(rb'formatCode="(?:[^"]{0,200}?\[(?:h+|m+|s+)\][^"]{0,200}|m+:ss?(?:\.0+)?(?:;@)?)"', re.I)
_DURATION_ID = re.compile(rb'numFmtId="4[567]"')


@dataclass
class Archive:
    """`uncalculated` says that some formula has no result, and `from_1904` that days count from that year."""

    content: bytes
    uncalculated: bool = False
    from_1904: bool = False
    has_durations: bool = False
    _recalculates: bool = False
    _to_repair: set[str] = field(default_factory=set)

    def inspect(self, settings: Settings) -> None:
        """Holds to the limit the XML, the rectangle that a sheet's cells span, and shared text at each of its uses.

        fastexcel builds all three in memory, and a failed allocation would end the process.
        """
        with zipfile.ZipFile(io.BytesIO(self.content)) as archive:
            parts = sorted(archive.infolist(), key=lambda part: not part.filename.endswith("workbook.xml"))
            parts.sort(key=lambda part: "sharedstrings" not in part.filename.lower())
            check_size(sum(part.file_size for part in parts), "max_body_bytes", settings)
            lengths: list[int] = []
            cell_bytes = text_bytes = 0
            for part in parts:
                if "sharedstrings" in part.filename.lower():
                    lengths = [len(text) for text in re.findall(rb"(?s)si>(.*?)si>", archive.read(part))]
                    lengths = lengths if max(lengths, default=0) > 200 else []
                    continue
                height = width = 0
                with archive.open(part) as content:  # Reading to the end also proves the declared size.
                    rest = b""
                    while chunk := content.read(2**20):
                        xml, rest = rest + chunk, chunk[-300:]
                        self._note(part.filename, xml)
                        places = _CELL_PLACE.findall(xml)
                        height = max([height, *map(int, {row for _, row in places})])
                        width = max([width, *map(_column_number, {letters for letters, _ in places})])
                        check_size(cell_bytes + _CELL_BYTES * height * width, "max_body_bytes", settings)
                        shared = map(int, _SHARED_TEXT.findall(xml) if lengths else ())
                        text_bytes += sum(lengths[at] for at in shared if at < len(lengths))
                        check_size(text_bytes, "max_body_bytes", settings)
                cell_bytes += _CELL_BYTES * height * width
        if self._to_repair:
            self.content = self._rewritten(self._to_repair.__contains__, self._repaired)

    def with_durations_as_days(self) -> bytes:
        """The workbook without its formats of elapsed time. fastexcel gives such cells as it gives dates."""

        def plain(xml: bytes) -> bytes:
            return _DURATION_ID.sub(b'numFmtId="0"', _DURATION_CODE.sub(b'formatCode="0"', xml))

        return self._rewritten(lambda name: name.endswith("styles.xml"), plain)

    def _note(self, name: str, xml: bytes) -> None:
        if name.endswith("workbook.xml"):
            self.from_1904 |= bool(re.search(rb"""date1904=["'](1|true)""", xml))
            self._recalculates |= bool(re.search(rb"""fullCalcOnLoad=["'](1|true)""", xml))
        elif name.endswith("styles.xml"):
            self.has_durations |= bool(_DURATION_CODE.search(xml) or _DURATION_ID.search(xml))
        else:
            for found in _NO_RESULT.finditer(xml):  # An empty text is a result.
                self.uncalculated |= b't="str"' not in xml[xml.rfind(b"<c ", 0, found.start()) : found.start()]
            if _ERROR_TYPE.search(xml) or (self._recalculates and b"</f><v>0</v>" in xml):
                self._to_repair.add(name)

    def _repaired(self, xml: bytes) -> bytes:
        """Errors become text, as fastexcel fails on the newer ones (#SPILL!), and made-up results are removed.

        A library that can't calculate stores 0 for each formula, and asks for a recalculation on opening.
        """
        xml = _ERROR_TYPE.sub(b't="str"', xml)
        if not self._recalculates:
            return xml
        calculated = {found[2] for found in _FORMULA.finditer(xml) if found[3] != b"0"}

        def without_placeholder(found: re.Match[bytes]) -> bytes:
            self.uncalculated |= found[2] not in calculated
            return found[0] if found[2] in calculated else found[1]

        return _FORMULA.sub(without_placeholder, xml)

    def _rewritten(self, applies: Callable[[str], bool], change: Callable[[bytes], bytes]) -> bytes:
        with zipfile.ZipFile(io.BytesIO(self.content)) as source, zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
            for name in dict.fromkeys(source.namelist()):
                target.writestr(name, change(source.read(name)) if applies(name) else source.read(name))
        return copy.getvalue()


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters.upper(), 0)
