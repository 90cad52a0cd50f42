import contextlib
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs.bulk.names import item_for
from mhs.bulk.sources.lists.list_file import MAX_LINE, ListFile
from mhs.bulk.sources.lists.options import ListOptions
from mhs.bulk.sources.lists.read import read_list
from mhs.errors import ConfigError, TransferError

A, B, C = URLS = ["http://h/a.jpg", "http://h/w_1,h_2/b.png?x=1;y=2", "http://h/café c.html"]
SHA = "ab" * 32


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")

    def read(data, name="list.txt", encoding=None, **options):
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        with contextlib.closing(ListFile(str(folder / name), encoding)) as source:
            return list(read_list(source, ListOptions(**options)))

    return read


def urls(entries):
    assert [entry for entry in entries if entry.problem] == []
    return [entry.url for entry in entries]


LISTS = {
    "plain": f"{A}\n{B}\n{C}\n",
    "csv": f'id,url,caption\n1,{A},cat\n2,"{B}","dogs, two"\n3,{C},café\n',
    "tsv": f"caption\turl\ncat\t{A}\ndogs, two\t{B}\ncafé\t{C}\n",
    "jsonl": "".join(json.dumps({"url": url}, ensure_ascii=False) + "\n" for url in URLS),
}
SAVINGS = {
    "clean": str.encode,
    "mark and mixed line ends": lambda text: (
        text.replace("\n", "\r", 1).replace("\n", "\r\n", 1).encode("utf-8-sig")
    ),
    "no last line end": lambda text: text.rstrip().encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "two gzip members": lambda text: b"".join(
        gzip.compress(half.encode()) for half in (text[:20], text[20:])
    ),
    "comments": lambda text: ("# of links\n\n" + text.replace("\n", "\n \n# x\n")).encode(),
    "spaces": lambda text: text.replace("\n", " \xa0\n").encode(),
    "fenced": lambda text: f"```text\n{text}```\n".encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", LISTS)
def test_a_list_reads_the_same_however_it_was_saved_and_named(read, kind, saving):
    data = SAVINGS[saving](LISTS[kind])
    assert urls(read(data, "list")) == urls(read(data, f"list.{kind}")) == URLS


@pytest.mark.parametrize(
    "text",
    [
        f"{B}\n{A}\n",
        f"URL\n{B}\n{A}\n",
        f'"{B}"\n<{A}>\n',
        f"  {B}  # big\n\ufeff{A}\t\n",
        f"{B}\t# big\n{A}\n",
    ],
)
def test_one_line_is_one_url(read, text):
    assert urls(read(text)) == [B, A]


TABLES = {
    "semicolons": f'id;url\n1;{A}\n2;"{B}"\n',
    "bars": f"id|url\n1|{A}\n2|{B}\n",
    "Excel's hint": f"sep=|\nurl|n\n{A}|1\n{B}|2\n",
    "titles": f'Links,,\nFrom,http://h/,\n,,\nid,name,Image URL\n1,a,{A}\n,,\n2,b,"{B}"\n',
    "any header": f'Nr,Bild\n1,{A}\n2,"{B}"\n',
    "no header": f'1,{A}\n2,"{B}"\n',
    "no header, URL first": f'{A},cat\n"{B}",dogs\n',
    "no header, paths": f'{A},cats/a.jpg\n"{B}",dogs/b.png\n',
    "header as a comment": f'#,url\n1,{A}\n2,"{B}"\n',
    "header twice": f'url,n\n{A},1\nurl,n\n"{B}",2\n',
    "spaces after commas": f'n, url\n1, {A}\n2, "{B}"\n',
    "empty columns": f',url,,\n,{A},,\n,"{B}",,,,\n',
    "url beside other links": f'page,url\nhttp://h/1,{A}\nhttp://h/2,"{B}"\n',
    "one column": f"Link\n{A}\n{B}\n",
    "line ends in a cell": f'note,url\n"one\n# two\nthree",{A}\nx,"{B}"\n',
    "a quote that never closes": f'note\turl\n"one\t{A}\ntwo\t{B}\n',
    "a URL whose quote never closes": f'note\turl\none\t{A}\ntwo\t"{B}\n',
    "two stray quotes": f'note\turl\n"one\t{A}\ntwo"\t{B}\n',
    "quotes in a cell": f'note\turl\n"one" cat\t{A}\n5" dog\t{B}\n',
    "Latin-1 elsewhere": f'note,url\ncafé,{A}\nx,"{B}"\n'.encode("latin-1"),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_url_column_is_found(read, name):
    assert urls(read(TABLES[name], "t.csv")) == [A, B]


@pytest.mark.parametrize("column", ["large", "LARGE ", "2"])
def test_a_column_can_be_chosen(read, column):
    assert urls(read(f"small,large\nhttp://h/s,{A}\n", column=column)) == [A]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (f"small,large\n{A},{A}\n", {}, r"1 \(small\), 2 \(large\); choose with --column"),
        (f"id,url\n1,{A}\n", {"column": "link"}, r"no column 'link'; .* 1 \(id\), 2 \(url\)"),
        (f"id,url\n1,{A}\n", {"column": "3"}, "no column '3'"),
        (f"id,url\n1,{A}\n", {"column": "²"}, "no column '²'"),
        ("http://h/w_1,h_2/a.png\nhttp://h/w_1,h_2/b.png\n", {}, "line 1: .* part of the URL"),
        (f"{A}\n{B}\n", {}, "line 2: .* --column 1 or --input-format plain"),
        (f'[\n"{A}"\n]', {}, "JSON array"),
        (b"PK\x03\x04....", {}, "save the sheet as CSV"),
        (b"\0\0\0\x18ftyp", {}, "not a text file"),
    ],
)
def test_what_is_ambiguous_is_named(read, text, options, message):
    with pytest.raises(ConfigError, match=message):
        read(text, "t.csv", **options)


def test_the_advice_for_an_ambiguous_comma_works(read):
    text = "http://h/a\nhttp://h/b,c\n"
    assert urls(read(text, "t.csv", column="1")) == ["http://h/a", "http://h/b"]
    assert urls(read(text, "t.csv", format="plain")) == ["http://h/a", "http://h/b,c"]


@pytest.mark.parametrize(
    ("header", "good", "bad", "problem"),
    [
        ("# plain", A, f"{A} {A}", "more than one URL"),
        ("# plain", A, f"{A} sha256:abc", "no checksum"),
        ("# plain", A, A + "x" * 2 * MAX_LINE, "longer than"),
        ("url,n", f"{A},1", f"{B},2", "3 cells where 2 were expected"),
        ("# plain", A, A + " " * 500_000 + "\tx", "a tab inside"),
        ("url,n", f"{A},1", ",2", "no URL in column 1"),
        ("url,md5", f"{A},", f"{A},1.2E+31", "no checksum"),
        ("", f'{{"url": "{A}"}}', '{"url": ', "not JSON"),
        ("", f'{{"url": "{A}"}}', "[" * 100_000, "nested too deeply"),
        ("", f'{{"url": "{A}"}}', '{"link": "x"}', '"url" is missing'),
        ("", f'{{"url": "{A}"}}', '{"url": "x", "timout": 1}', "did you mean 'timeout'"),
        ("", f'{{"url": "{A}"}}', '{"url": "x", "headers": {"a": "b\\nc"}}', "CR, LF"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_fails_alone(read, header, good, bad, problem):
    first, second, third = read(f"{header}\n{good}\n{bad}\n{good}\n")
    assert urls([first, third]) == [A, A]
    assert (second.line, third.line) == (3, 4)
    assert problem in second.problem


@pytest.mark.parametrize(
    ("text", "name", "first"),
    [
        (f"not a url\n{A}\n", "t.csv", "not a url"),
        (f"bad link\n{A}\n", "t.txt", "bad link"),
        (f"cat,h/a.jpg\ndog,{A}\n", "t.csv", "h/a.jpg"),
    ],
)
def test_a_bad_first_line_is_not_taken_for_a_header(read, text, name, first):
    assert urls(read(text, name)) == [first, A]


def test_json_strings_are_decoded(read):
    assert urls(read(json.dumps(C) + "\n" + json.dumps(A).replace("/", "\\/"))) == [C, A]


def test_a_url_that_is_not_utf8_asks_for_the_encoding(read):
    data = f"{A}\n{C}\n".encode("cp1252")
    with pytest.raises(TransferError, match="--encoding"):
        item_for(read(data)[1])
    assert urls(read(data, encoding="cp1252")) == [A, C]


@pytest.mark.parametrize("codec", ["utf-32", "utf-32-le", "utf-32-be"])
def test_another_wide_encoding_is_not_misread_but_can_be_named(read, codec):
    data = f"{A}\n{C}\n".encode(codec)
    with pytest.raises(ConfigError, match="--encoding"):
        read(data)
    assert urls(read(data, encoding=codec)) == [A, C]


def test_a_cut_off_gzip_file_yields_whole_lines_and_then_says_so(read):
    listed = [f"http://h/{number * 7919}.jpg" for number in range(5000)]
    *good, last = read(gzip.compress("\n".join(listed).encode())[:-2000])
    assert good and urls(good) == listed[: len(good)]
    assert last.line == len(good) + 1 and "can't be read" in last.problem


@pytest.mark.parametrize(
    ("text", "checksum"),
    [
        (f"{A} {SHA}", f"sha256:{SHA}"),
        (f"{A}\tSHA-256={SHA.upper()}", f"sha256:{SHA}"),
        (f"{SHA[:32]}  {A}", f"md5:{SHA[:32]}"),
        (f"url,md5,SHA-256\n{A},{SHA[:32]},{SHA}", f"sha256:{SHA}"),
        (f"url,sha1sum\n{A},{SHA[:40]}", f"sha1:{SHA[:40]}"),
        (f"url,checksum\n{A},{SHA * 2}", f"sha512:{SHA * 2}"),
        (json.dumps({"url": A, "sha256": SHA}), f"sha256:{SHA}"),
    ],
)
def test_checksums(read, text, checksum):
    assert [(entry.url, entry.checksum) for entry in read(text)] == [(A, checksum)]


@pytest.mark.parametrize("name", ["t.txt", "t.jsonl"])
def test_a_checksum_may_follow_a_url_with_spaces(read, name):
    (entry,) = read(f"{C}  {SHA} # new\n", name)
    assert (entry.url, entry.checksum) == (C, f"sha256:{SHA}")


@pytest.mark.parametrize(
    ("header", "warnings"),
    [("", 1), ("url,file_sha256\n", 1), ("url,id\n", 0), ("url,sha256\n", 0)],
)
def test_checksums_that_go_unverified_are_named(read, header, warnings):
    notes = []
    assert urls(read(f"{header}{A},{SHA}\n{C},{SHA}\n", "t.csv", note=notes.append)) == [A, C]
    assert ["t.csv: column 2 is not verified" in note for note in notes] == [True] * warnings


def test_a_row_whose_caption_starts_with_a_hash_is_not_lost_in_silence(read):
    notes = []
    rows = ["caption,url", f"cat,{A}", f'"#1, best",{C}', f"# off,{A}", f"#cats,{A}", f"#2,{A}"]
    assert urls(read("\n".join([*rows, '"# a note, too",']), note=notes.append)) == [A, C]
    assert len(notes) == 1 and "skipped line 5 and 1 more" in notes[0]


def test_json_lines_carry_options_and_may_carry_other_keys(read):
    notes = []
    line = f'{{"URL": "{A}", "retries": 2.0, "timeout": NaN, "body": "x", "caption": "cat"}}\n'
    first, second, third = read(f'{line}{line}"{B}"\n', has_consent=True, note=notes.append)
    assert (first.options.retries, first.options.timeout, first.options.body) == (2, None, b"x")
    assert first.options is second.options
    assert (third.url, third.options) == (B, None)
    assert len(notes) == 1 and "'caption'" in notes[0]


def test_a_broken_json_line_gives_away_no_secret(read):
    (entry,) = read(f'{{"url": "{A}", "auth": ["me", "secret"')
    assert entry.url == A and "secret" not in entry.problem


PIECES = [A, "url", "md5", "sep=", '{"url":', *'\n\n\r\t,;|"#{}[ 1é\0']


@given(
    st.lists(st.sampled_from(PIECES), max_size=25),
    st.sampled_from(["x", "x.csv", "x.tsv", "x.jsonl"]),
    st.sampled_from([None, "1", "url"]),
)
def test_any_text_gives_entries_in_order_or_a_message(read, pieces, name, column):
    with contextlib.suppress(ConfigError):
        numbers = [entry.line for entry in read("".join(pieces), name, column=column)]
        assert numbers == sorted(set(numbers))
