"""A docsify site and a React app, built from npm. The benchmarks use them too.

The packages are installed once, into the user's cache folder, and need the network only then.
"""

import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

PACKAGES = ("docsify@5.1.0", "vite@8.4.6", "react@19.3.1", "react-dom@19.3.1")

_DOCSIFY = """<!doctype html><html><head><meta charset="utf-8"><title>Manual</title></head>
<body><div id="app"></div><script>window.$docsify = {loadSidebar: true}</script>
<script src="docsify.min.js"></script></body></html>
"""
_REACT_HTML = """<!doctype html><html><head><meta charset="utf-8"><title>Shop</title></head>
<body><div id="root"></div><script type="module" src="/main.jsx"></script></body></html>
"""
_REACT_STYLE = ".offer { display: none }"
_REACT_MAIN = """
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import "./style.css";

function App() {
  const [page, setPage] = useState(null);
  useEffect(() => {
    const name = location.pathname.split("/").at(-2);
    fetch(`${import.meta.env.BASE_URL}data/${name}.json`).then((r) => r.json()).then(setPage);
  }, []);
  if (!page) return <p>Loading...</p>;
  return (
    <main>
      <h1>{page.title}</h1>
      {page.paragraphs.map((text) => <p key={text}>{text}</p>)}
      <p className="offer">A hidden offer</p>
      <ul>{page.links.map((url) => <li key={url}><a href={url}>{url}</a></li>)}</ul>
    </main>
  );
}
createRoot(document.getElementById("root")).render(<App />);
"""


def node_modules():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "mhs-tests" / "+".join(PACKAGES)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            flags = ["--no-package-lock", "--no-audit", "--no-fund", "--no-update-notifier"]
            command = ["npm", "install", "--prefix", folder, "--ignore-scripts", *flags, *PACKAGES]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            (folder / "installed").touch()
    return folder / "node_modules"


def build_docsify(folder, files):
    """`files` has the text of each Markdown file, by its name."""
    folder.mkdir(parents=True)
    shutil.copy(node_modules() / "docsify/dist/docsify.min.js", folder)
    for name, text in {"index.html": _DOCSIFY, **files}.items():
        (folder / name).write_text(text, encoding="utf-8")


def build_react(folder, source, pages, prefix=()):
    """The app is served at /FOLDER/. Of `pages`, the one with that name is its home page.

    Each is a dict with `title`, `paragraphs` and `links`. `prefix` goes before the command.
    """
    source.mkdir()
    (source / "node_modules").symlink_to(node_modules())
    files = {"index.html": _REACT_HTML, "main.jsx": _REACT_MAIN, "style.css": _REACT_STYLE}
    for name, text in files.items():
        (source / name).write_text(text)
    vite = ["node", source / "node_modules/vite/bin/vite.js", "build", source]
    flags = ["--base", f"/{folder.name}/", "--outDir", folder, "--logLevel", "error"]
    subprocess.run([*prefix, *vite, *flags], check=True)
    (folder / "data").mkdir()
    for name, page in pages.items():
        (folder / f"data/{name}.json").write_text(json.dumps(page))
        if name != folder.name:
            (folder / name).mkdir()
            shutil.copy(folder / "index.html", folder / name)
