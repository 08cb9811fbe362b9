"""Reads thread traces with tinygrad: read_trace.py GFX CODE_OBJECT TRACE..."""

import json
import sys
from collections import Counter
from pathlib import Path

from tinygrad.renderer.amd import sqtt

gfx, code_object, *traces = sys.argv[1:]
waves, hits = 0, Counter()
for trace in traces:
    data = Path(trace).read_bytes()
    waves += sum("WAVESTART" in type(token).__name__ for token in sqtt.decode(data))
    if not gfx.startswith("gfx9"):
        placed = sqtt.map_insts(data, Path(code_object).read_bytes(), gfx)
        hits.update(place.pc for _, place in placed if place)
print(json.dumps({"waves": waves, "hits": hits}))
