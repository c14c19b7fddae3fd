"""Joins source files into one translation unit, so that their headers are read once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

MOST_FILES = 12

_COMMENT_OR_STRING = re.compile(r'//.*|"(?:\\.|[^"\\\n])*"')
_CLOSES_NAMESPACE = re.compile(r"^\}  // namespace$", re.M)
# In formatted code, what a namespace declares starts in the first column.
_DECLARED = re.compile(
    r"^(?:(?:class|struct|enum class|enum|concept|using) (\w+)(?!\w|::)"
    r"|(?!template|TEST|INSTANTIATE)\w[^=({;\n]*?(\w+)(?:\[\w*\])*(?: =|[({;]))",
    re.M,
)
_USING = re.compile(r"^(using (?:(\w+) = [^;]*|[\w:]*::(\w+));)", re.M)


@dataclass(frozen=True)
class Source:
    path: Path
    text: str
    words: frozenset[str]
    # What it declares for itself: (name, the declaration if another file may repeat it).
    own: frozenset[tuple[str, str]]

    @staticmethod
    def read(path: Path) -> "Source":
        text = path.read_text()
        own = {(alias or name, line) for line, alias, name in _USING.findall(text)}
        for part in _CLOSES_NAMESPACE.split(text)[:-1]:
            body = _USING.sub("", part.rpartition("\nnamespace {\n")[2])
            own |= {(kind or other, "") for kind, other in _DECLARED.findall(body)}
        if "\nint main(" in text:
            own.add(("main", ""))
        words = frozenset(re.findall(r"(?<![\w.])\w+", _COMMENT_OR_STRING.sub("", text)))
        return Source(path, text, words, frozenset(own))

    def disturbs(self, later: "Source") -> bool:
        """Whether `later` could mean something else after this file."""
        return any(
            name in later.words and not (line and (name, line) in later.own)
            for name, line in self.own
        )

    def stands_alone(self) -> bool:
        return re.search(r"^(#define|#undef|using namespace)", self.text, re.M) is not None


def pack(paths: Iterable[Path]) -> list[list[Source]]:
    """Deals files that are compiled alike into batches. It reads names by their looks, so now
    and then a batch does not compile."""
    batches: list[list[Source]] = []
    for source in map(Source.read, sorted(paths)):
        for batch in [] if source.stands_alone() else batches:
            if (
                len(batch) < MOST_FILES
                and not batch[0].stands_alone()
                and not any(earlier.disturbs(source) for earlier in batch)
            ):
                batch.append(source)
                break
        else:
            batches.append([source])
    return batches


def owner_of(batch: list[Source], line: int) -> Path:
    """The file that line number `line` of the batch's joined texts is from."""
    for source in batch[:-1]:
        line -= source.text.count("\n")
        if line <= 0:
            return source.path
    return batch[-1].path
