"""The rules that apply to each hop of a request. See base.py for their contract."""
