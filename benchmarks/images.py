"""`mhs fetch --expect image` beside img2dataset: a list of images to WebDataset shards.

Each is timed as a whole command. Then every sample is compared with the origin's file.
"""

import io
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from statistics import median

from PIL import Image, ImageFilter

from benchmarks.nginx import nginx
from benchmarks.processes import Meter, await_exit, spawn
from benchmarks.report import BenchmarkError, Table, megabytes, note

COUNT = 20_000
DIFFERENT = 100  # files, each under many URLs
HOSTS = 20
SIZE = 500, 375  # that of a typical picture in ImageNet
CORES = len(os.sched_getaffinity(0))
# img2dataset pins its many libraries, so it has an environment of its own.
PEER_ENVIRONMENT = Path(os.environ.get("IMG2DATASET_ENV") or Path(sys.prefix) / "img2dataset")
NO_TELEMETRY = {
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
}


def photograph(seed):
    """A JPEG with large shapes and fine grain, which compresses about as a photograph does."""
    noise = random.Random(seed).randbytes
    shapes = Image.frombytes("RGB", (20, 15), noise(900)).resize(SIZE, Image.Resampling.BICUBIC)
    grain = Image.frombytes("L", SIZE, noise(SIZE[0] * SIZE[1])).filter(ImageFilter.GaussianBlur(1))
    file = io.BytesIO()
    Image.blend(shapes, grain.convert("RGB"), 0.4).save(file, "JPEG", quality=85)
    return file.getvalue()


def publish(origin, count):
    """Gives all URLs, and the bytes of the good ones by URL. A tenth are HTML, empty or cut off."""
    files = {}
    for number in range(DIFFERENT):
        data = photograph(number)
        if number % 10:
            files[number] = data
        else:
            data = (b"<html>Gone</html>", b"", data[: len(data) // 2])[number % 3]
        (origin.root / f"{number}.jpg").write_bytes(data)
    port = origin.http.rpartition(":")[2]
    urls = [f"http://127.0.0.{1 + n % HOSTS}:{port}/{n % DIFFERENT}.jpg?{n}" for n in range(count)]
    return urls, {url: files[n % DIFFERENT] for n, url in enumerate(urls) if n % DIFFERENT in files}


def mhs(listing, folder, count):
    command = [sys.executable, "-m", "mhs.cli.main", "fetch", "-i", listing, "-o", folder]
    return [*command, "--format=webdataset", "--expect=image"]


def img2dataset(listing, folder, count):
    """It decodes each image, and stores it as it came. Each core gets a shard to fill."""
    program = PEER_ENVIRONMENT / "bin/img2dataset"
    if not program.exists():
        note(f"Installing img2dataset into {PEER_ENVIRONMENT}")
        subprocess.run([sys.executable, "-m", "venv", PEER_ENVIRONMENT], check=True)
        subprocess.run([program.with_name("pip"), "install", "-q", "img2dataset"], check=True)
    options = {
        "url_list": listing,
        "output_folder": folder,
        "output_format": "webdataset",
        "resize_mode": "no",
        "skip_reencode": True,
        "extract_exif": False,
        "enable_wandb": False,
        "processes_count": CORES,
        "thread_count": 16,
        "number_sample_per_shard": -(-count // CORES),
    }
    return [program, *(f"--{name}={value}" for name, value in options.items())]


CONTENDERS = {"mhs fetch": mhs, "img2dataset": img2dataset}


def bad_samples(name, folder, good):
    """How many samples are of bad images. Each good one must be there once, unchanged."""
    urls = []
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as shard:
            members = {member.name: member for member in shard}
            for key in (each.removesuffix(".json") for each in members if each.endswith(".json")):
                url = json.load(shard.extractfile(members[f"{key}.json"]))["url"]
                urls.append(url)
                if url in good and shard.extractfile(members[f"{key}.jpg"]).read() != good[url]:
                    raise BenchmarkError(f"{name} stored wrong bytes for {url}")
    if sorted(url for url in urls if url in good) != sorted(good):
        raise BenchmarkError(f"{name} did not store each good image once")
    return len(urls) - len(good)


def run(args, work):
    count, rounds = max(DIFFERENT, round(COUNT * args.scale)), args.rounds or 3
    usages, bad = {name: [] for name in CONTENDERS}, dict.fromkeys(CONTENDERS, 0)
    listing, folder = work / "list.txt", work / "shards"
    with nginx(work, more_addresses=[f"127.0.0.{n + 1}" for n in range(1, HOSTS)]) as origin:
        urls, good = publish(origin, count)
        listing.write_text("".join(f"{url}\n" for url in urls))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for number in range(rounds):
            note(f"images: round {number + 1} of {rounds}")
            for name, command_for in CONTENDERS.items():
                command = command_for(listing, folder, count)
                os.sync()
                with (
                    spawn(command, env=os.environ | NO_TELEMETRY, **quiet) as child,
                    Meter(child.pid) as meter,
                ):
                    await_exit(child)
                usages[name].append(meter.usage)
                bad[name] = max(bad[name], bad_samples(name, folder, good))
                shutil.rmtree(folder)
    size = sum(map(len, good.values())) / len(good)
    table = Table(
        f"{count:,} images to shards",
        *("Program", "Seconds", "URLs a second", "Memory", "Bad samples"),
        caption=f"JPEGs of {size / 1000:.0f} KB from {HOSTS} hosts. Medians of {rounds} rounds.",
    )
    seconds = {name: median(each.seconds for each in usages[name]) for name in CONTENDERS}
    for name, time in seconds.items():
        memory = megabytes(median(each.memory for each in usages[name]))
        table.row(name, f"{time:.1f}", f"{count / time:,.0f}", memory, bad[name])
    ratio = seconds["img2dataset"] / seconds["mhs fetch"]
    table.target("only the good images", f"{bad['mhs fetch']} bad", not bad["mhs fetch"])
    table.target("2 times img2dataset's rate", f"{ratio:.2f}", ratio >= 2)
    table.aim("4 times", f"{ratio:.2f}", ratio >= 4)
    yield table
