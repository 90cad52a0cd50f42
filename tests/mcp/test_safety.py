"""The safe defaults, from the command line to the socket."""

import mhs
from tests.mcp.agent import stdio


def assert_out_of_reach(agent, origin, url):
    before = len(origin.requests)
    for tool, arguments in [
        ("fetch", {"url": url}),
        ("fetch_many", {"urls": [url.replace("127.0.0.1", "localhost")]}),
        ("fetch_first", {"urls": [url]}),
    ]:
        answer = agent.call(tool, **arguments)
        assert answer.failed
        assert "Error: blocked" in answer.text
        assert "--allow-private" in answer.text
    assert len(origin.requests) == before


def test_private_addresses_are_refused_whatever_the_config_says(connect, origin, tmp_path):
    config = tmp_path / "mhs.ini"
    config.write_text("[engine]\negress = any\n")
    assert_out_of_reach(connect(stdio("-c", config)), origin, origin.url())
    assert origin.connections == 0


def test_a_loose_server_lends_neither_its_connections_nor_its_cache(
    connect, make_server, origin, tmp_path
):
    server = make_server(engine={"egress": "any", "cache_dir": tmp_path})
    url = origin.url("/text", header="Cache-Control:max-age=600")
    # Without robots.txt, whose own refusal would hide what happens to the page.
    agent = connect(stdio("--server", f"127.0.0.1:{server.user_port}", "--ignore-robots"))
    with mhs.connect(port=server.user_port) as loose:
        assert loose.fetch(url).ok
        assert loose.fetch(url).ok
        assert (len(origin.requests), origin.open_connections) == (1, 1)
        assert_out_of_reach(agent, origin, url)
        assert_out_of_reach(agent, origin, origin.url("/text/not-cached"))


def test_a_server_applies_its_host_limits_and_robots_txt(connect, make_server, origin):
    server = make_server(engine={"per_host": 1})
    origin.page("/robots.txt", "User-agent: *\nDisallow: /echo")
    agent = connect(stdio("--server", f"127.0.0.1:{server.user_port}", "--allow-private"))
    urls = [origin.url(f"/delay/0.02/{number}") for number in range(3)]
    answer = agent.call("fetch_many", urls=[*urls, origin.url("/redirect", to="/echo")])
    assert answer.pages == ["ok"] * 3
    assert "Error: robots" in answer.parts[3]
    assert "--ignore-robots" in answer.parts[3]
    assert origin.seen("/echo") == []
    assert origin.peak == 1
