"""Makes the tables of docs/reference/options.md from --help, which prints the tools' own tables.

The page marks the place of each table with a comment that names a tool and a section of its help.
"""

import re

TABLE = re.compile(r"(?m)^<!-- (?P<place>\w+: .*) -->\n(?:\n(?:\|.*\n)+)?")
ROW = re.compile(r"(?m)^  (-\S+(?: \S+)?)\s{2,}(.*)")
# Flags, patterns and settings within a sentence, which Markdown would otherwise interpret.
CODE = re.compile(r"'\*[^']*'|(?<![\w-])--?[a-zA-Z][\w-]*|\b\w+=[\w=,]*\w|\bNAME\.\w+|\bx \* 1")


def cell(text):
    return text.replace("|", "\\|")


def tables_of(tool, help_text):
    """Each section's table, by the text of the comment that marks its place."""
    tables = {}
    for paragraph in help_text.split("\n\n"):
        rows = [
            "| `{}` | {} |\n".format(cell(usage), cell(CODE.sub(r"`\g<0>`", meaning)))
            for usage, meaning in ROW.findall(paragraph)
        ]
        if rows:
            section = re.match(r"[\w ]+", paragraph)[0]
            tables[f"{tool}: {section}"] = "| Option | Meaning |\n|---|---|\n" + "".join(rows)
    return tables


def places(text):
    return [found["place"] for found in TABLE.finditer(text)]


def refreshed(text, tables):
    return TABLE.sub(lambda found: f"<!-- {found['place']} -->\n\n{tables[found['place']]}", text)
