"""The proxy frontend, beside Squid and mitmproxy."""
