"""`mhs mcp`: tools with which an agent reads the web, over the Model Context Protocol.

Start with tools.py. A call goes from there to reader.py, which fetches through an ordinary client
and has converter.py turn the body into text. answers.py words what the model gets.
"""
