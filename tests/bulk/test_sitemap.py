import gzip

import pytest

from mhs.content import sitemap
from mhs.content.sitemap import SitemapEntry, read_sitemap

A, B = "http://h/a?x=1&y=2", "http://h/café"
XML = f"""<?xml version="1.0" encoding="UTF-8"?>
<?xml-stylesheet type="text/xsl" href="http://h/style.xsl"?>
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
  <url>
    <loc>
      http://h/a?x=1&amp;y=2
    </loc>
    <image:image><image:loc>http://h/photo.jpg</image:loc></image:image>
  </url>
  <!-- <url><loc>http://h/old</loc></url> -->
  <url><loc/></url>
  <url><lastmod>2024-01-01</lastmod><loc><![CDATA[{B}]]></loc></url>
</urlset>
"""
FIRST = f"<urlset><url><loc>{B}</loc></url>\n".encode()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "body",
    [
        XML.encode(),
        f"\n \n{XML}".encode("utf-8-sig"),
        XML.replace("UTF-8", "UTF-16").encode("utf-16"),
        XML.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        f"{A}\r\n\r\n# a note\r\n  {B} ".encode("utf-8-sig"),
    ],
    ids=["XML", "blank lines first", "UTF-16", "Latin-1", "text"],
)
def test_a_sitemap_gives_its_pages(body, pack):
    assert list(read_sitemap(pack(body))) == [SitemapEntry(A, False), SitemapEntry(B, False)]


def test_an_index_gives_its_sitemaps():
    body = f"<s:sitemapindex><s:sitemap><s:loc>{B}</s:loc></s:sitemap></s:sitemapindex>"
    assert list(read_sitemap(body.encode())) == [SitemapEntry(B, True)]


def test_a_url_may_lie_across_two_chunks():
    urls = [f"http://h/{number}/{'x' * 900}" for number in range(4000)]
    body = "<urlset>" + "".join(f"<url><loc>{url}</loc></url>" for url in urls) + "</urlset>"
    assert [entry.url for entry in read_sitemap(body.encode())] == urls


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"<!DOCTYPE html><p>Not found", "an HTML page"),
        (b"<svg/>", "its root is <svg>"),
        (b"Not found", "neither XML nor lines of URLs"),
        (b'<!DOCTYPE urlset [<!ENTITY a "aa">]><urlset>&a;</urlset>', "DTD"),
        (b'<!DOCTYPE urlset SYSTEM "a.dtd"><urlset>&a;</urlset>', "DTD"),
        (b'<?xml version="1.0" encoding="x"?><urlset/>', "encoding can't be read"),
        (gzip.compress(XML.encode())[:-20], "gzip data is damaged"),
        (gzip.compress(b" " * (1 << 20)) * 1000, "larger than 50 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_sitemap_is_named(body, cause):
    with pytest.raises(ValueError, match=cause):
        next(read_sitemap(body))


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b"<url><loc>http://h/?a&b", "broken at line 2"),
        (b"<url><loc>http://h/cut", "broken at line 2"),
        (b"<a>" * 100, "nested"),
        (b"<a/>" * 2000, "more than 1,000 elements"),
        (b"<url><loc>" + b"x" * 100_000, "URL longer"),
        (b"<a b='" + b"x" * (4 << 20), "tag longer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_entries_before_a_fault_are_kept(rest, cause, monkeypatch):
    monkeypatch.setattr(sitemap, "_MAX_ELEMENTS", 1000)
    entries = read_sitemap(FIRST + rest)
    assert next(entries).url == B
    with pytest.raises(ValueError, match=cause):
        next(entries)


FEEDS = {
    "RSS": f"""<!DOCTYPE rss PUBLIC "-//Netscape" "rss-0.91.dtd"><rss><channel><link>http://h/</link>
        <image><url>http://h/logo</url><link>http://h/</link></image>
        <item><title>R&D&nbsp;\f</title><link><![CDATA[{A}]]></link><guid>http://h/1</guid></item>
        <item><atom:link href="http://h/2"/><guid>{B}</guid></item></channel></rss>""",
    "RSS 1.0": f"""<rdf:RDF><channel><link>http://h/</link></channel>
        <item><link>http://h/a?x=1&#38;y=2</link></item><item><link>{B}</link></item></rdf:RDF>""",
    "Atom": f"""<feed><link href="http://h/"/>
        <entry><link rel="edit" href="http://h/1"/><link href="http://h/a?x=1&amp;y=2"/></entry>
        <entry><source><link href="http://h/2"/></source><link rel="alternate" href="{B}"/></entry>
        </feed>""",
    "nested": f"""<urlset><urlset><url><loc>http://h/a?x=1&amp;y=2</loc></url></urlset>
        <url><loc>{B}</loc></url></urlset>""",
}


@pytest.mark.parametrize("kind", FEEDS)
def test_feeds_and_nested_sets_give_their_pages(kind):
    entries = read_sitemap(FEEDS[kind].encode(), pytest.fail)
    assert list(entries) == [SitemapEntry(A, False), SitemapEntry(B, False)]


def around(entry):
    return FIRST + entry + b"\n<url><loc>http://h/last</loc></url></urlset>"


@pytest.mark.parametrize(
    ("entry", "urls", "word"),
    [
        (b"<url><loc>http://h/?a&region=1&amp;b</loc></url>", ["http://h/?a&region=1&b"], "an &"),
        (b"<url><loc>http://h/k&ouml;ln</loc></url>", ["http://h/köln"], "an &"),
        (b"<url><lok>http://h/</lok></url>", [], "has no URL"),
        (b"</urlset><?xml version='1.0'?><urlset>", [], "after the end"),
    ],
)
def test_a_fault_that_costs_no_url_gets_a_word(entry, urls, word):
    notes = []
    assert [url for url, _ in read_sitemap(around(entry), notes.append)] == [
        B,
        *urls,
        "http://h/last",
    ]
    assert len(notes) == 1 and word in notes[0] and "line 2" in notes[0]


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    "entry",
    [
        b"<url><loc>http://h/a</url>",
        b"<url><loc>http://h/a<b</loc></url>",
        b"<url><loc>http://h/caf\xe9</loc></url>",
        b"<url><loc>http://h/\x08</loc></url>",
        b"<url x><loc>http://h/a</loc></url>",
    ],
)
def test_a_broken_entry_fails_alone(entry, size):
    body, found = around(entry + b"\n" + entry), []
    chunks = (body[start : start + size] for start in range(0, len(body), size))
    with pytest.raises(ValueError, match=r"line 2\b.*and 1 more.*the other entries are read"):
        for line, (url, _) in sitemap.read_xml(chunks):
            found.append((line, url))
    assert found == [(1, B), (4, "http://h/last")]


@pytest.mark.parametrize(
    ("entry", "status", "word"),
    [("<loc>/b?x&y</loc>", 0, "an & that XML forbids"), ("<loc>", 1, "bad_sitemap")],
)
def test_a_crawl_says_what_is_wrong_with_the_usual_sitemap(crawl, origin, entry, status, word):
    last = origin.page("/last", "ok")
    origin.page("/b", "ok")
    origin.page("/sitemap.xml", f"<urlset><url>{entry}</url><url><loc>{last}</loc></url></urlset>")
    said = crawl.here(origin.page("/", "ok"), "--sitemaps", status=status)
    assert word in said and "is none" not in said and crawl.body(last) == b"ok"
    assert (origin.url("/b?x&y") in crawl.manifest) == (not status)


def test_a_usual_sitemap_that_cannot_be_had_is_not_taken_for_absent(crawl, origin):
    origin.page("/sitemap.xml", "", 503)
    assert "503" in crawl.here(origin.page("/", "ok"), "--sitemaps", "--retries=0", status=1)
