"""Sitemaps, aria2's format, bookmarks, mirrors, missing schemes, Parquet and kept columns."""

import contextlib
import datetime
import decimal
import gzip
import json
import os
import sys

import pyarrow
import pyarrow.parquet
import pytest

from mhs.bulk.model import ListEntry
from mhs.bulk.sources.lists.list_file import MAX_LINE, ListFile
from mhs.bulk.sources.lists.options import ListOptions
from mhs.bulk.sources.lists.read import read_list
from mhs.errors import ConfigError

A, B, C = "http://h/a?x=1&y=2", "http://h/café", "ftp://m/a"
SHA = "ab" * 32


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read(tmp_path, notes):
    def read(data, name="list", encoding=None, **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        with contextlib.closing(ListFile(str(tmp_path / name), encoding)) as source:
            return list(read_list(source, ListOptions(note=notes.append, **options)))

    return read


@contextlib.contextmanager
def piped(data, **options):
    """The entries of a pipe that `data` has arrived on, and its open end."""
    read_end, write_end = os.pipe()
    with open(read_end), open(write_end, "wb", buffering=0) as pipe:
        pipe.write(data)
        with contextlib.closing(ListFile(f"/dev/fd/{read_end}")) as source:
            yield read_list(source, ListOptions(**options)), pipe


def urls(entries):
    assert [entry for entry in entries if entry.problem] == []
    return [entry.url for entry in entries]


# Sitemaps

SITEMAP = f"""<?xml version="1.0" encoding="UTF-8"?>
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
<url><loc>
  http://h/a?x=1&amp;y=2
</loc></url>
<url><loc>{B}</loc></url>
</urlset>
"""


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        (SITEMAP, None),
        (gzip.compress(SITEMAP.encode()), None),
        (SITEMAP.encode("utf-16"), None),
        (SITEMAP.encode("cp1252"), "cp1252"),
        (SITEMAP.replace("UTF-8", "ISO-8859-1").encode("latin-1"), None),
        ("<!-- made by hand -->" + SITEMAP.partition("?>")[2], None),
    ],
    ids=["plain", "gzip", "saved as UTF-16", "--encoding", "declared", "no declaration"],
)
def test_a_sitemap_gives_its_urls(read, data, encoding):
    assert read(data, encoding=encoding) == [ListEntry(3, A), ListEntry(6, B)]


def test_an_index_leads_to_its_sitemaps(read):
    index = f"<sitemapindex><sitemap><loc>{B}</loc></sitemap></sitemapindex>"
    assert read(index) == [ListEntry(1, B, sitemap=True)]


def test_a_sitemap_may_be_one_long_line_or_text(read):
    count = MAX_LINE // 500
    text = "<urlset>" + f"<url><loc>{B}</loc>{' ' * 500}</url>" * count + "</urlset>"
    assert urls(read(text)) == [B] * count
    assert urls(read(f"{A}\n{B}\n", format="sitemap")) == [A, B]


def test_a_broken_sitemap_says_where(read):
    first, last = read(SITEMAP.replace(B, "<"))
    assert first.url == A and last.line == 6 and "XML is broken" in last.problem
    with pytest.raises(ConfigError, match="its root is <svg>"):
        read('<?xml version="1.0"?><svg/>')


def test_a_feed_is_a_sitemap(read, notes):
    assert urls(read(f"<rss><channel><item><link>{A}</link></item></channel></rss>")) == [A]
    assert len(notes) == 1 and "an & that XML forbids" in notes[0]


# aria2 and mirrors

ARIA2 = f"""# two files
{A}\t{C}\t
  out=a.bin
  # its sum
  checksum=sha-256={SHA}
{B}
\thttp-passwd=secret
"""


@pytest.mark.parametrize("format", [None, "aria2"])
def test_aria2s_mirrors_and_checksum_apply(read, notes, format):
    assert read(ARIA2, format=format) == [
        ListEntry(2, A, checksum=f"sha256:{SHA}", mirrors=(C,)),
        ListEntry(6, B),
    ]
    assert len(notes) == 2 and "'out', first on line 3" in notes[0] and "'http-passwd'" in notes[1]


def test_aria2s_proxy_is_neither_taken_nor_bypassed_unasked(read):
    text = f"{A}\n http-proxy=p:1\n all-proxy=p:2\n{C}\n http-proxy=p:1\n all-proxy=p:2\n"
    with pytest.raises(ConfigError, match=r"line 2: .*'http-proxy'.*--list-options"):
        read(text)
    assert [entry.options.proxy for entry in read(text, has_consent=True)] == ["p:1", "p:2"]
    assert read(text, overruled={"proxy": "--proxy"}) == [ListEntry(1, A), ListEntry(4, C)]


def test_a_checksum_that_cannot_be_verified_fails_its_file(read):
    stray, first, second = read(f" dir=x\n{A}\n checksum=adler32=0a0b0c0d\n{B}\n")
    assert "no URL above it" in stray.problem
    assert (first.url, second) == (A, ListEntry(4, B)) and "no checksum" in first.problem


def test_tabs_between_urls_may_also_be_a_table(read, notes):
    assert read(f"{A}\t{B}\n") == [ListEntry(1, A, mirrors=(B,))]
    assert len(notes) == 1 and "give --column" in notes[0]
    assert read(f"{A}\t{B}\n", column="2") == [ListEntry(1, B)]
    with pytest.raises(ConfigError, match="choose with --column"):
        read(f"{A}\t{B}\n", "list.tsv")


def test_a_pipe_is_held_back_only_for_aria2s_options():
    option = f" checksum=sha-256={SHA}\n".encode()
    with piped(f"{A}\n".encode()) as (entries, pipe):
        assert next(entries) == ListEntry(1, A)
        pipe.write(option)
        assert "--input-format aria2" in next(entries).problem
    with piped(f"{A}\n".encode() + option) as (entries, pipe):
        pipe.close()
        assert list(entries) == [ListEntry(1, A, checksum=f"sha256:{SHA}")]


def test_a_json_line_may_give_mirrors(read):
    (entry,) = read(json.dumps({"first": [A, B, C], "sha256": SHA, "timeout": 5}))
    assert (entry.url, entry.mirrors, entry.checksum) == (A, (B, C), f"sha256:{SHA}")
    assert entry.options.timeout == 5


@pytest.mark.parametrize(
    ("mirrors", "problem"),
    [([], "from 1 to 1000"), ([A] * 1001, "from 1 to 1000"), (A, "no list"), ([A, 1], "no list")],
)
def test_bad_mirrors_fail_their_line(read, mirrors, problem):
    assert problem in read(json.dumps({"first": mirrors}))[0].problem


@pytest.mark.parametrize("own", [{"first": "Ada"}, {"first": [B]}, {"secure": True}], ids=str)
def test_a_lists_own_key_is_ignored_or_kept(read, notes, own):
    line = json.dumps({"url": A} | own) + "\n"
    assert read(line * 2) == [ListEntry(1, A), ListEntry(2, A)]
    assert len(notes) == 1 and repr(*own) in notes[0]
    assert read(line, keep_columns=True) == [ListEntry(1, A, columns=own)]


@pytest.mark.parametrize(
    "own", [{"robots": "noindex"}, {"timeout": "1h"}, {"egress": 1234}, {"cached": True}], ids=str
)
def test_what_may_be_a_mistyped_option_fails_unless_columns_are_kept(read, notes, own):
    line = json.dumps({"url": A} | own) + "\n"
    assert "--keep-columns" in read(line)[0].problem
    assert read(line * 2, keep_columns=True)[1] == ListEntry(2, A, columns=own)
    assert len(notes) == 1 and repr(*own) in notes[0]


def test_a_mistyped_login_is_never_kept_as_a_column(read):
    (entry,) = read(json.dumps({"url": A, "auth": "ada:secret"}), keep_columns=True)
    assert "auth must be" in entry.problem and "secret" not in str(entry)


def test_options_apply(read):
    options = {"robots": True, "max_age": 60, "proxy": "p:3128"}
    assert read(json.dumps({"url": A} | options), has_consent=True)[0].options.given == options
    assert "proxy" in read(json.dumps({"url": A, "proxy": "sock://p"}), has_consent=True)[0].problem


# Bookmarks

BOOKMARKS = f"""<!DOCTYPE NETSCAPE-Bookmark-file-1>
<TITLE>Bookmarks</TITLE>
<DL><p>
  <DT><H3>See http://h/title</H3>
  <DT><A HREF="http://h/a?x=1&amp;y=2" ICON_URI="http://h/icon" ICON="data:{"x" * 20_000}">A</A>
  <DT><A HREF="javascript:print()">Print</A>
  <DT><A HREF="place:sort=8">Recent</A>
  <DT><A ADD_DATE="1" HREF="{B}">B</A>
</DL><p>
"""


def test_a_bookmark_export_gives_its_links(read, notes):
    assert read(BOOKMARKS) == [ListEntry(5, A), ListEntry(8, B)]
    assert len(notes) == 1 and "line 6 and 1 more" in notes[0]


def test_a_web_page_is_a_list_only_if_asked(read):
    page = f'<!doctype html>\n<a href="{B}">B</a>'
    with pytest.raises(ConfigError, match="--input-format bookmarks"):
        read(page)
    assert urls(read(page, format="bookmarks")) == [B]


# Missing schemes


@pytest.mark.parametrize("name", ["list", "list.csv"])
def test_a_missing_scheme_is_named(read, name):
    with pytest.raises(ConfigError, match=r"line 1: the scheme is missing .* `--default-scheme"):
        read("1,a.example\n2,b.example\n", name, column="2")


def test_a_list_of_hosts_gets_one_hint(read, notes):
    assert urls(read("a.example\nb.example\n")) == ["a.example", "b.example"]
    assert len(notes) == 1 and "--default-scheme" in notes[0]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("1,a.example\n2,b.example/x\n", "2"),
        ("1,a.example\n2,b.example/x\n", None),
        ("rank;domain\n1;a.example\n2;b.example/x\n", "2"),
        ("url,page\na.example,http://h/1\nb.example/x,http://h/2\n", None),
        (f"a.example {SHA}\n{SHA}  b.example/x\n", None),
        ('{"url": "a.example"}\n{"first": ["//b.example/x"]}\n', None),
    ],
)
def test_a_default_scheme_completes_urls(read, text, column):
    entries = read(text, column=column, default_scheme="https")
    assert urls(entries) == ["https://a.example", "https://b.example/x"]


def test_a_default_scheme_goes_only_before_a_host(read):
    hosts = ["localhost", "build:8080/x", "127.0.0.1:80", "[::1]/", "bücher.example?q=http://h"]
    others = [C, "mailto:ada@example.org", "N/A", "3.5", "/a.html", "domain"]
    entries = read("\n".join(hosts + others), default_scheme="http")
    assert urls(entries) == [f"http://{host}" for host in hosts] + others


def test_the_command_takes_a_default_scheme(fetch, origin):
    listed, given = origin.url("/bytes/1"), origin.url("/bytes/2")
    arguments = fetch.list([f"1,{listed.removeprefix('http://')}"], "top.csv")
    fetch(given.removeprefix("http://"), *arguments, "--column=2", "--default-scheme=http")
    assert set(fetch.bodies) == {listed, given}


# Kept columns


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (f'id,url,caption\n007,{A},"two,\nlines"\n', {"id": "007", "caption": "two,\nlines"}),
        (f'text\turl\n"Hi" she said\t{A}\n', {"text": '"Hi" she said'}),
        (f"7,{A},cat\n", {"1": "7", "3": "cat"}),
        (f",url,n,n,late,\n0,{A},1,2\n", {"1": "0", "n": "1", "n_4": "2", "late": ""}),
        (
            f'{{"url": "{A}", "W": 3.0, "p": NaN, "tags": [1, {{"a": null}}], "header": "x",'
            ' "auth": ["ada", "secret"]}',
            {"W": 3.0, "p": None, "tags": [1, {"a": None}], "header": "x"},
        ),
    ],
)
def test_a_rows_other_values_are_kept(read, text, columns):
    (entry,) = read(text, keep_columns=True)
    assert (entry.url, json.dumps(entry.columns)) == (A, json.dumps(columns))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (f"url,caption\n{A},café\n".encode("cp1252"), "--encoding"),
        (f'{{"url": "{A}", "caption": "café"}}'.encode("cp1252"), "--encoding"),
        (f'{{"url": "{A}", "x": {"[" * 99}{"]" * 99}}}', "nested"),
    ],
)
def test_a_value_that_cannot_be_kept_fails_its_row(read, data, problem):
    assert read(data) == [ListEntry(read(data)[0].line, A)]
    assert problem in read(data, keep_columns=True)[0].problem


# Parquet

NS, EPOCH = pyarrow.timestamp("ns"), "1970-01-01T00:00:00.00000000"
LIST_OF_NS = pyarrow.list_(NS)


def parquet(columns, **options):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_rows_are_entries(read, pack):
    data = parquet({"id": [1, 2, 3, 4], "URL": [A, None, B, B], "sha256": [SHA, None, None, "x"]})
    first, second, third, fourth = read(pack(data))
    assert (first, third) == (ListEntry(1, A, checksum=f"sha256:{SHA}"), ListEntry(3, B))
    assert "no URL in column 2" in second.problem and "no checksum" in fourth.problem


def test_parquet_may_come_through_a_pipe():
    with piped(parquet({"url": [A]})) as (entries, pipe):
        pipe.close()
        assert urls(list(entries)) == [A]


@pytest.mark.parametrize(
    "column",
    [[A], [A.encode()], pyarrow.array([A]).dictionary_encode(), pyarrow.array([A], "large_string")],
)
def test_parquets_url_column_is_found_as_in_a_table(read, column):
    assert urls(read(parquet({"text": ["cat"], "n": [1], "image.src": column}))) == [A]
    data = parquet({"small": [B], "large": column})
    assert urls(read(data, column="large")) == urls(read(data, column="2")) == [A]


@pytest.mark.parametrize(
    ("data", "column", "message"),
    [
        (parquet({"a": [A], "b": [B]}), None, r"1 \(a\), 2 \(b\); choose with --column"),
        (parquet({"a": [A]}), "x", r"no column 'x'; its columns are 1 \(a\)"),
        (parquet({"a": [A], "n": [1]}), "n", "'n' holds int64"),
        (parquet({"a": [A]})[:-20], None, "can't be read as Parquet"),
        (b"version https://git-lfs.example/spec/v1\n", None, "can't be read as Parquet"),
    ],
    ids=["two", "absent", "numbers", "cut off", "a pointer"],
)
def test_a_parquet_file_that_will_not_do_is_refused(read, data, column, message):
    with pytest.raises(ConfigError, match=message):
        read(data, "list.parquet", column=column)


def test_parquet_without_pyarrow_says_what_to_install(read, monkeypatch):
    data = parquet({"url": [A]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ConfigError, match="pip install pyarrow"):
        read(data)


def test_parquet_is_read_in_batches_up_to_any_damage(read):
    listed = [f"http://h/{number}" for number in range(6000)]
    data = parquet({"url": listed}, row_group_size=3000)
    assert urls(read(data)) == listed
    group = pyarrow.parquet.read_metadata(pyarrow.BufferReader(data)).row_group(1)
    at = group.column(0).data_page_offset
    *good, last = read(data[:at] + b"\xff" * 40 + data[at + 40 :])
    assert good and urls(good) == listed[: len(good)]
    assert last.line == len(good) + 1 and "can't be read from here on" in last.problem


def test_parquet_values_become_json_values(read):
    pairs = {
        "count": ([7], 7),
        "score": ([float("nan")], None),
        "price": ([decimal.Decimal("1.10")], "1.10"),
        "raw": ([b"\xff"], "/w=="),
        "day": ([datetime.date(2024, 1, 2)], "2024-01-02"),
        "seen": (pyarrow.array([1], pyarrow.timestamp("ns")), "1970-01-01T00:00:00.000000001"),
        "exif": (
            pyarrow.array([{"at": 1, "all": [2]}], pyarrow.struct({"at": NS, "all": LIST_OF_NS})),
            {"at": f"{EPOCH}1", "all": [f"{EPOCH}2"]},
        ),
        "map": (
            pyarrow.array([[("a", 3)]], pyarrow.map_(pyarrow.string(), NS)),
            [["a", f"{EPOCH}3"]],
        ),
        "took": (pyarrow.array([1_500_000_001], pyarrow.duration("ns")), 1.500000001),
        "absent": (pyarrow.array([None], pyarrow.struct({"all": LIST_OF_NS})), None),
        "boxes": ([[{"x": 0.5, "label": None}]], [{"x": 0.5, "label": None}]),
    }
    data = parquet({"url": [A]} | {name: column for name, (column, _) in pairs.items()})
    assert read(data, keep_columns=True)[0].columns == {name: pairs[name][1] for name in pairs}


@pytest.mark.parametrize("type", [LIST_OF_NS, pyarrow.large_list(NS), pyarrow.list_(NS, 1)])
def test_parquet_lists_stay_with_their_rows(read, type):
    if pyarrow.types.is_fixed_size_list(type):
        pytest.importorskip("pyarrow", "26", "pyarrow 25 can't read a null list of a fixed size")
    data = parquet({"url": [A] * 1200, "at": pyarrow.array([[1], None, [2]] * 400, type)})
    kept = [entry.columns["at"] for entry in read(data, keep_columns=True)]
    assert kept == [[f"{EPOCH}1"], None, [f"{EPOCH}2"]] * 400


def test_a_parquet_value_that_cannot_be_read_fails_its_row_alone(read):
    text = pyarrow.array([b"\xff", b"cat"]).view(pyarrow.string())
    first, second = read(parquet({"url": [A, B], "text": text}), keep_columns=True)
    assert "the column 'text'" in first.problem
    assert second == ListEntry(2, B, columns={"text": "cat"})
