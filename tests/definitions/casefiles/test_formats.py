import csv
import gzip
import tracemalloc

import pytest

from evalgate import Expected
from evalgate.schema.errors import DefinitionError

A, B = '{"name": "a", "zip": "00420", "expected": "x"}', '{"name": "b", "zip": "1"}'
YAML_A, YAML_B = "{name: a, zip: 00420, expected: x}", "{name: b, zip: '1'}"
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)
LFS = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


@pytest.mark.parametrize(
    ("suffix", "content", "lines"),
    [
        ("csv", "name,zip,expected\na,00420,x\nb,1,\n", [2, 3]),
        ("CSV", "\ufeffName;zip;Expected\r\na;00420;x\r\n;;\r\n\r\nb;1; ", [2, 5]),
        ("csv", "name,zip,expected\ra,00420,x\rb,1,\r", [2, 3]),
        ("csv", "sep=;\nname;zip;expected\na;00420;x\nb;1;\n", [3, 4]),
        ("csv", "Cases, 2026\n\nname;zip;expected\na;00420;x\nb;1;\n", [4, 5]),
        ("csv", "Cases,,\nname,zip,expected\na,00420,x\nb,1,\n", [3, 4]),
        ("csv", ", name ,zip ,expected,,\n,a,00420,x,,\n,b,1,\n", [2, 3]),
        ("csv", 'name, zip, expected\na, "00420", x\nb, 1,\n', [2, 3]),
        ("tsv", "name\tzip\texpected\na\t00420\tx\nb\t1\t\n", [2, 3]),
        ("tsv", "name,zip,expected\na,00420,x\nb,1,\n", [2, 3]),
        ("json", f"\n[\n{A},\n\n{B}]", [3, 5]),
        ("json", f'{{"note": {{"cases": []}},\n"cases": [{A},\n{B}]}}', [2, 3]),
        ("jsonl", f"\ufeff{A}\r\n\r\n{B}", [1, 3]),
        ("json", f"\ufeff\n{A}\r\n\r\n{B}", [2, 4]),
        ("jsonl.gz", gzip.compress(f"\ufeff{A}\r\n\r\n{B}".encode(), mtime=0), [1, 3]),
        ("JSON.GZ", gzip.compress(f"[{A},\n{B}]".encode(), mtime=0), [1, 2]),
        ("yaml.gz", gzip.compress(f"- {YAML_A}\n- {YAML_B}".encode(), mtime=0), [1, 2]),
        ("csv.gz", gzip.compress(b"name;zip;expected\na;00420;x\nb;1;", mtime=0), [2, 3]),
        ("ndjson", f"{A}\n{B}\n", [1, 2]),
        ("yaml", f"# Cases\n- {YAML_A}\n- {YAML_B}\n", [2, 3]),
        ("yml", f"cases:\n- {YAML_A}\n- {YAML_B}\n", [2, 3]),
        ("yaml", f"---\n{YAML_A}\n---\n{YAML_B}\n---\n", [2, 4]),
    ],
)
def test_every_spelling_gives_the_same_cases(load, suffix, content, lines):
    cases = load(suffix, content)
    assert [(case.name, case.variables, case.expected) for case in cases] == [
        ("a", {"zip": "00420"}, Expected(text="x")),
        ("b", {"zip": "1"}, None),
    ]
    assert [case.source.line for case in cases] == lines


REFUSED = [
    ("csv", "name,q\n", ": .*nothing would be checked"),
    ("csv", ",,\n", ": .*nothing would be checked"),
    ("json", "", ": .*nothing would be checked"),
    ("json", "[]", ": .*nothing would be checked"),
    ("yaml", "# soon\ncases:\n", ": .*nothing would be checked"),
    ("csv", "q,a\n1,2\n\ufeffq,a\n3,4\n", ":3: this row repeats the header on line 1"),
    ("jsonl", "// Cases\n{}", ":1: .*no comments"),
    ("jsonl", '{}\n{"q": 1, }', ":2: .*no trailing commas"),
    ("jsonl", "{'q': 1}", ":1: .*double quotes, not single"),
    ("jsonl", '{"q": True}', ":1: .*true, false and null"),
    ("jsonl", '[{"q": 1}, {"q": 2}]', ":1: .*name the file .json"),
    ("txt", "q", ": not a case file.*csv"),
    ("csv", "```csv\nname,message\na,Hello\n```\n", ":1: .*Markdown code fence"),
    ("csv", "Here are the cases:\r\n\r\n```\r\nq\r\nHello\r\n```", ":3: .*Markdown code fence"),
    ("jsonl", f"```jsonl\n{A}\n```\n", ":1: .*Markdown code fence"),
    ("json", f"\ufeff\n```json\n[{A}]\n```\n", ":2: .*Markdown code fence"),
    ("yaml", f"~~~yaml\n- {YAML_A}\n~~~\n", ":1: .*Markdown code fence"),
    *(
        (suffix, LFS, ": .*Git LFS pointer.*git lfs pull")
        for suffix in ("csv", "json", "jsonl", "yaml", "jsonl.gz", "xlsx", "parquet", "bin")
    ),
    ("csv", "<!DOCTYPE html>\n<title>Sign in</title>", ": .*web page"),
    ("xls", b"\xd0\xcf\x11\xe0\xa1\xb1", r": .*old Excel workbook \(.xls\)"),
    ("xlsx", b"\xd0\xcf\x11\xe0\xa1\xb1", ": .*encrypted with a password"),
    ("xlsx", "name,q\na,b\n", ": .*not an Excel workbook"),
    ("parquet", A, ": .*not Parquet"),
    ("jsonl.gz", A, ": .*not packed with gzip"),
    ("jsonl", gzip.compress(A.encode()), ": .*is packed with gzip"),
    ("jsonl.gz", gzip.compress(A.encode())[:-9], ": .*cut short"),
    ("jsonl.gz", gzip.compress(b"\n" * (1 << 20)) * 2000, ": .*unpacks past the limit"),
    ("jsonl.gz", gzip.compress(b'{}\n{"q": "\xe9"}'), ":2: .*not UTF-8"),
    ("jsonl.gz", gzip.compress(b""), ": .*nothing would be checked"),
    ("csv", b"q\n" + b"x\n" * 9000 + b"caf\xe9", ":9002: .*not UTF-8"),
    ("csv", "q\na\n".encode("utf-16-le"), ":1: .*not UTF-8"),
    ("csv", "name,q\na,café\n".encode("cp1252"), ":2: .*Save it again as UTF-8"),
    ("csv", "name,q\na,b\n".encode("utf-16"), ":1: .*Save it again as UTF-8"),
    ("csv", "name,q\na,Hello, you\n", ":2: .*3 cells.*2 columns"),
    ("csv", 'name,q,expected\na,"1\n2",x\nb,x\n', ":4: .*2 cells.*3 columns"),
    ("csv", 'name,q\na,"open\nb,2\n', ":2: .*not closed"),
    ("csv", 'name,q\na,"open\nb,"2"\n', ":2: .*not closed"),
    ("csv", "Title\nq;a\n1;2\n", ":2: .*title"),
    ("csv", ",name,q\n0,a,b\n", ":2: column 1 .*no name"),
    ("csv", "name,q, q\na,1,2\n", ':1: the column "q" is given twice'),
    ("csv", "expected,Expected\n1,2\n", ":2: .*same column"),
    ("csv", "q\n" + "x" * (11 << 20), ":2: .*10 MiB"),
    ("csv", "q\n" + "x\n" * 100_001, ":100002: .*100,000"),
    ("jsonl", "{}\n" * 100_001, ":100001: .*100,000"),
    ("json", "[" + "{}," * 100_000 + "{}]", ": .*100,000"),
    ("json", '[{"q": "a\\": 1", "o": {"q": 1},\n"q": 2}]', ':2: the key "q" is given twice'),
    ("json", '[{"q": 1},\n]', ":[12]: not valid JSON"),
    ("json", '{"q": 1}\n{"q": 2},', ":2: .*one object on each line"),
    ("json", '{"q": {"0": "a", "1": "b"}}', ":1: .*list of cases"),
    ("json", '{"tests": [{}]}', ":1: .*list of cases.*tests"),
    ("json", '{"graders": [], "cases": [{}]}', ":1: .*no effect"),
    ("json", '[{},\n"hi"]', ":2: a case must be an object"),
    ("json", '[\n{"q": NaN}]', ":2: NaN is not a number"),
    ("jsonl", '{}\n{"q": -Infinity}', ":2: -Infinity is not a number"),
    ("jsonl", '{"q": 1e999}', ":1: 1e999 is not a number"),
    ("jsonl", '{"q": ' + "9" * 5000 + "}", ":1: 999.* is not a number"),
    ("json", "[" * 200_000, ":1: .*100 levels"),
    ("jsonl", '{"q": ' + "[" * 150 + "]" * 150 + "}", ":1: .*100 levels"),
    ("yaml", "- q: 1\n  q: 2\n", ':2: the key "q" is given twice'),
    ("yaml", "- q: a: b\n", ":1: not valid YAML"),
    ("yaml", "- q: a\n\xa0\xa0r: b\n", ":2: .*no-break space"),
    ("yaml", "- q:\xa0a\n  r: b\n", ":1: .*no-break space"),
    ("yaml", "- q: a\n  r:\u202fb\n", ":2: .*narrow no-break space"),
    ("yaml", "- input:\n  \xa0\xa0q: a\n", r":2: .*no-break space \(U\+00A0\)"),
    ("json", '[\n{"q":\xa0"a"}]', ":2: .*no-break space"),
    ("jsonl", "{}\n{“q”: 1}", ":2: .*left double quotation mark"),
    ("yaml", "- q: a\n- q: \x1b\n", ":2: YAML cannot hold"),
    ("yaml", "- q: {{ name }}\n", ":1: .*Quote"),
    ("yaml", "- q: 1e999\n", ":1: 1e999 is not a number"),
    ("yaml", "- q: !!python/name:len\n", ":1: the tag !!python/name:len"),
    ("yaml", "- &a {q: *a}\n", ":1: the alias"),
    ("yaml", "[" * 200_000, ":1: .*100 levels"),
    ("yaml", "- " * 200_000, ":1: .*100 levels"),
    ("yaml", BOMB, r":\d+: .*limit"),
    ("yaml", ALIAS_CHAIN, r":\d+: .*100 levels"),
]


@pytest.mark.parametrize(
    ("suffix", "content", "message"), REFUSED, ids=[f"{row[0]}{row[2]}" for row in REFUSED]
)
def test_a_fault_names_file_line_and_cause(load, suffix, content, message):
    limit = csv.field_size_limit()
    with pytest.raises(DefinitionError, match=rf"cases\.{suffix}{message}"):
        load(suffix, content)
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("suffix", "start", "row"),
    [
        ("csv", "q\n", "{}\n"),
        ("jsonl", "", '{{"q": "{}"}}\n'),
        ("json", "", '{{"q": "{}"}}\n'),
        ("json", "[", '{{"q": "{}"}},'),
        ("json", '{"note": [1], "cases": [', '{{"q": "{}"}},\n'),
        ("yaml", "cases:\n", "- q: {}\n"),
        ("yaml", "", "---\nq: {}\n"),
    ],
)
@pytest.mark.slow
def test_too_many_cases_are_refused_without_being_held(load, suffix, start, row):
    content = (start + row.format("x" * 300) * 100_001).encode()
    tracemalloc.start()
    try:
        with pytest.raises(DefinitionError, match="100,000"):
            load(suffix, content)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(content) / 3


def test_a_fence_inside_a_case_is_text(load):
    text = "Fix this:\n```python\nx\n```\n"
    (in_csv,) = load("csv", f'q\n"{text}"\n')
    (in_yaml,) = load("yaml", "- q: |\n    Fix this:\n    ```python\n    x\n    ```\n")
    assert in_csv.variables == in_yaml.variables == {"q": text}


def test_one_line_of_json_lines_may_be_named_json(load):
    assert [case.name for case in load("json", A + "\n")] == ["a"]


def test_cells_stay_as_typed(load):
    texts = ["x" * 200_000, "{{ 2+2 }} {x} %s [bold]", " padded ", "a;b", '5" disk', "=1+1"]
    cases = load("csv", "q\n" + "\n".join(texts))
    assert [case.variables["q"] for case in cases] == texts


def test_commas_in_a_one_column_tsv_are_text(load):
    cases = load("tsv", "q\nHi, you\nBye, you\n")
    assert [case.variables["q"] for case in cases] == ["Hi, you", "Bye, you"]


def test_a_line_separator_in_a_string_does_not_end_the_record(load):
    (case,) = load("jsonl", '{"q": "a\u2028b\x85c"}')
    assert case.variables == {"q": "a\u2028b\x85c"}


def test_yaml_scalars_mean_what_they_mean_in_json(load):
    texts = ["no", "on", "0123", "12:30", "2026-01-02", "1_000", "0x1F", ".nan"]
    others = "true, null, -3, 1e3, '7', !!str 8"
    (case,) = load("yaml", f"- no: [{', '.join(texts)}, {others}]")
    assert case.variables == {"no": [*texts, True, None, -3, 1000.0, "7", "8"]}


def test_yaml_merge_keys(load):
    (case,) = load(
        "yaml",
        "variables: &a {x: 1, y: 1}\nmore: &b {y: 2, z: 2}\ncases:\n- x: 0\n  <<: [*a, *b]\n",
    )
    assert case.variables == {"x": 0, "y": 1, "z": 2}
