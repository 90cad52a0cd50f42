"""HTTP's values and parsers: URLs, heads, hops, proxies, robots.txt and cookie files."""
