"""What engines agree on: host limits, and who fetches what several of them want."""
