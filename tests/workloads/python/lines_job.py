"""A job for any Python from 3.8, whose lines the tests look for.

Its argument is lines_library. Each line of its input names a step, with a number if it takes one.
"""

import asyncio
import contextlib
import ctypes
import gc
import itertools
import json
import os
import sys
import threading
import time
import traceback

gpu = ctypes.CDLL(sys.argv[1])
expected = []


def say(step, **results):
    print(json.dumps({"step": step, "pid": os.getpid(), **results}), flush=True)


def noted():
    """Notes the caller's stack as Python sees it, the innermost frame first."""
    stack = reversed(traceback.extract_stack(sys._getframe(1)))
    expected.append([[frame.filename, frame.name, frame.lineno] for frame in stack])
    return 1000


def generator(act):
    for _ in range(2):
        yield act()


async def coroutine(act):
    await asyncio.sleep(0)
    act()


class Layer:
    def __init__(self, act):
        self.act = act
        act()

    def __getitem__(self, _):
        return self.act()


@contextlib.contextmanager
def on_the_way_out(act):
    try:
        yield
    except KeyError:
        act()


def größe_层(act):
    return [act() for _ in range(1)]


def recurse(depth, act):
    return recurse(depth - 1, act) if depth else act()


def compiled(act):
    """Code that is freed, so that the next has its address; and one with a long table of lines."""
    for lines in (1, 2, 3, 700):
        source = "def made():\n" + "    x = act\n" * lines + "\n" * lines + "    act()\n"
        scope = {"act": act}
        exec(compile(source, f"<made {lines}>", "exec"), scope)  # noqa: S102
        scope.pop("made")()


def caught(act):
    with on_the_way_out(act):
        raise KeyError


SHAPES = [
    lambda act: act(),
    lambda act: list(generator(act)),
    lambda act: asyncio.run(coroutine(act)),
    lambda act: Layer(act)[0],
    lambda act: sorted([0], key=lambda _: act()),
    lambda act: recurse(60, act),
    größe_层,
    compiled,
    caught,
]


def shapes():
    """Launches from each shape of stack, on this thread and then on another."""

    def each():
        # The interpreter rewrites code that has run often.
        for shape in SHAPES * 12:
            shape(lambda: gpu.launch(noted()))

    each()
    thread = threading.Thread(target=each)
    thread.start()
    thread.join()
    gpu.synchronize()
    return {"expected": expected}


def park():
    """Leaves a thread asleep in each shape of stack."""
    for shape in SHAPES:
        lock = threading.Lock()
        lock.acquire()
        threading.Thread(target=shape, args=[lock.acquire], daemon=True).start()


def deep():
    recurse(300, lambda: gpu.launch(1000))
    gpu.synchronize()


def corrupt(address):
    """In Python 3.14, has this frame's link to its caller lead to `address` for a while."""
    gc.disable()
    frame = ctypes.c_uint64.from_address(id(sys._getframe()) + 24).value
    link = ctypes.c_uint64.from_address(frame + 8)
    sound, link.value = link.value, address
    gpu.launch(1000)  # corrupt
    gpu.synchronize()
    os.write(1, b"{}\n")
    os.read(0, 1)
    link.value = sound


def layer(ns):
    gpu.launch(ns)  # launches


def three_to_one(turns):
    for turn in range(turns):
        for ns in (1000, 1000, 1000):
            layer(ns)  # often
        layer(3000)  # seldom
        if turn % 250 == 0:
            gpu.synchronize()
    gpu.synchronize()


def hostile():
    name = "]]><script>document.documentElement.id='run'<&amp;\x1b[2J\n\ufffe.py"
    exec(compile("gpu.launch(1000000)", name, "exec"))  # noqa: S102
    gpu.synchronize()


def hang():
    gpu.launch(1000)
    gpu.hang()  # hangs
    gpu.launch(1000)
    gpu.synchronize()  # waits for ever


def idle_threads(count):
    threading.stack_size(256 << 10)
    for _ in range(count):
        threading.Thread(target=threading.Event().wait, daemon=True).start()


def poll():
    gpu.hang()
    while True:
        time.sleep(0.01)  # polls


def fault():
    gpu.launch(1000)
    gpu.fault()  # faults
    gpu.launch(1000)
    gpu.synchronize()


def grow():
    gpu.allocate(1 << 20)  # leaks


def leak():
    for turn in itertools.count():
        if turn % 10 == 5:
            gpu.allocate(1 << 20)
        grow()  # grows
        gpu.launch(1000)
        gpu.synchronize()
        time.sleep(0.1)


def allocate_on_a_thread():
    def allocate():
        while True:
            sorted([0], key=lambda _: gpu.allocate(4096 * noted()))
            time.sleep(0.1)

    threading.Thread(target=allocate, daemon=True).start()
    while not expected:
        time.sleep(0.01)
    return {"expected": expected[:1]}


def hang_under_hostile_names():
    code = compile("gpu.hang(); gpu.synchronize()", "\x1b[2Ja\n.py", "exec")
    exec(code.replace(co_name="\x1b]0;title\x07"))  # noqa: S102


def doze():
    while True:
        gpu.launch(100_000_000)
        gpu.synchronize()  # blocked
        time.sleep(0.2)  # asleep


def daemon():
    threading.Thread(target=recurse, args=[30, gpu.launch_until_exit], daemon=True).start()


gpu.start()
say("ready")
for line in sys.stdin:
    if line.strip():
        step, *numbers = line.split()
        say(step, **(globals()[step](*map(int, numbers)) or {}))  # steps
