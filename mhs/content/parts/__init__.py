"""The parts of a page's text: its outline, and the passages that match some words.

These are pure functions. Every index counts the characters of the text that they were given.
layout.py divides the text, words.py and ranking.py score its blocks, and passages.py and outline.py
choose what a reader gets.
"""
