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
        (b"<rss/>", "its root is <rss>"),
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
