"""Makes registers.gif, by filming the replay of a run. It needs Chromium and Playwright."""

import io
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import aggsim

SCENARIO = {
    "graph": {"kind": "geometric", "nodes": 60},
    "task": {"communities": 4, "steps": [0, 4], "train": 2000, "valid": 200, "test": 20},
    "model": {"selection": "spread", "stages": [{"nodes": 6, "q": 6}]},
    "network": {"loss": 0.03},
}

with TemporaryDirectory() as folder, sync_playwright() as playwright:
    replay = Path(folder) / "replay.html"
    print(aggsim.run(SCENARIO, replay=replay))
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 600, "height": 900})
    page.goto(replay.as_uri())
    page.wait_for_selector("#replay:not([aria-busy])")
    pictures = []
    for share in np.linspace(0, 1, 72):
        page.locator(".scrubber").fill(f"{share:.3f}".rstrip("0").rstrip("."))
        pictures.append(Image.open(io.BytesIO(page.locator(".map").screenshot())).convert("RGB"))

# One palette for all frames, so that nothing flickers.
palette = Image.fromarray(np.vstack(pictures[7::8])).quantize(48, Image.Quantize.FASTOCTREE)
first, *others = (picture.quantize(palette=palette, dither=0) for picture in pictures)
waits_ms = [130] * len(others) + [2500]
path = Path(__file__).with_suffix(".gif")
first.save(path, save_all=True, append_images=others, duration=waits_ms, loop=0)
