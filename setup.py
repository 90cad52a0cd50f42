import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'VERSION = "(.+)"', (HERE / "mhs/version.py").read_text())[0]
DASK = ["dask[distributed]>=2024.8"]
HTTPX = ["httpx>=0.28"]
REQUESTS = ["requests>=2.32.2", "urllib3>=2.3"]
SCRAPY = ["scrapy>=2.19"]
MCP = ["mcp>=2.4; python_version >= '3.11'"]
PDF = ["pypdfium2>=5"]
PARQUET = ["pyarrow>=18"]
IMAGES = ["pillow>=12"]
S3 = ["obstore>=0.11"]
RENDER = ["psutil>=5.9"]
TEST = [
    "httpx2; python_version >= '3.11'",
    "pytest>=8",
    "pytest-timeout",
    "pytest-xdist",
    "hypothesis",
    "trustme",
    "psutil",
    "uv",
    "boto3",
    "playwright",
    "mkdocs-material",
    "pyftpdlib",
    "dnspython",
    "aioquic",
    "jsonschema",
    "gunicorn",
    "gevent",
    "webdataset",
    "wacz; python_version == '3.11'",  # one is enough, as it brings many packages
    "moto[s3]>=5.1.10",
    "flask",  # for moto's server, as is the next
    "flask-cors",
    "setuptools>=70.1",
]

setup(
    name="multihttpserver",
    version=VERSION,
    description="A parallel pull engine: hand it URLs, get pages back as they finish",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10",
    packages=find_packages(include=["mhs", "mhs.*"]) + find_packages("frontends"),
    package_dir={"mhs": "mhs", "mhs_frontends": "frontends/mhs_frontends"},
    package_data={"": ["py.typed", "*.html", "*.css", "*.js", "*.json"]},
    install_requires=[
        "pycurl>=7.49",
        "selectors2>=2.0.2",
        "pycares>=5.0",
        "ada-url>=1.15",
        "argcomplete>=3.5",
        "backports.zstd>=1.0; python_version < '3.14'",
        "brotli>=1.2",
        "cachetools>=5.3",
        "cryptography>=42",
        "httptools>=0.9",
        "markdown-it-py>=3",
        "msgspec>=0.19",
        "prometheus-client>=0.20",
        "protego>=0.4",
        "publicsuffixlist>=1.0",
        "rich>=13",
        "snowballstemmer>=2.2",
        "turbohtml>=1.14",
        "warcio>=1.7.5",
        "zlib-ng>=0.5",
    ],
    extras_require={
        "warc": [],  # which every install has
        "dask": DASK,
        "httpx": HTTPX,
        "requests": REQUESTS,
        "scrapy": SCRAPY,
        "mcp": MCP,
        "pdf": PDF,
        "parquet": PARQUET,
        "images": IMAGES,
        "s3": S3,
        "render": RENDER,
        "test": [*TEST, *HTTPX, *REQUESTS, *SCRAPY, *DASK, *MCP, *PDF, *PARQUET, *IMAGES, *S3],
    },
    entry_points={
        "console_scripts": [
            "mhs = mhs.cli.main:main",
            "mhs-server = mhs.cli.server:main",
            "mhs-launcher = mhs_frontends.launcher:main",
        ],
        "mhs.frontends": [
            "line = mhs_frontends.line:LineFrontend",
            "http = mhs_frontends.http:HttpFrontend",
            "proxy = mhs_frontends.proxy:ProxyFrontend",
        ],
    },
    classifiers=[
        "Operating System :: POSIX",
        "Programming Language :: Python :: 3",
        "Topic :: Internet :: WWW/HTTP",
        "Typing :: Typed",
    ],
)
