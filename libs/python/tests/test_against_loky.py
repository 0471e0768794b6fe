"""Generated programs must print the same through Dunlin as through loky."""

import random

import pytest

SEEDS = range(6)
STEPS = 120

PRELUDE = """
import collections, dataclasses, enum, functools, importlib, pathlib, sys
sys.dont_write_bytecode = True
edits = 0

def write_module():
    # Each version has another size, so that no cached bytecode can pass for it.
    pathlib.Path("recipe.py").write_text(f"def bake(x): return ({edits}, x)" + " " * edits)

write_module()
import recipe

def connect():
    if sys.argv[1] == "dunlin":
        import dunlin
        return dunlin.Client()
    import loky
    return loky.ProcessPoolExecutor(2)

def reload():
    global edits, executor
    edits += 1
    write_module()
    importlib.reload(recipe)
    # loky's workers keep the modules that they have.
    if sys.argv[1] == "loky":
        executor.shutdown()
        executor = connect()

def show(get):
    try:
        print(repr(get()))
    except Exception as error:
        print(type(error).__name__, error.args, type(error) in (Refusal, KeyError), vars(error))

class Refusal(Exception):
    pass

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Point:
    x: int
    tags: list = dataclasses.field(default_factory=list)

class Settings:
    scale = 1
    history = []

    @classmethod
    def note(cls, x):
        cls.history.append(repr(x))
        cls.scale += 1
        return cls.scale, list(cls.history)

class Basket(Settings):
    def __init__(self):
        self.items = []

    def __repr__(self):
        return f"Basket({self.items})"

    def fill(self, x):
        self.items.append(repr(x))
        return self.items, self.scale, x is self

    def peek(self, x):
        return len(self.items), self.scale, isinstance(x, Basket)

    def __call__(self, x):
        self.last = getattr(self, "last", ()) + (repr(x),)
        return self.last

class Slotted:
    __slots__ = ("total",)

    def __init__(self):
        self.total = 0

    def add(self, x):
        self.total += 1
        return self.total

def counter(start):
    def count(x):
        nonlocal start
        start += 1
        return start
    return count

def collector(kind):
    held = kind()
    def collect(x):
        if isinstance(held, dict): held[len(held)] = repr(x)
        elif isinstance(held, set): held.add(len(held))
        else: held.append(1)
        return held
    return collect

def sometimes(held):
    def note(x):
        if x == 3: held.append(x)
        return list(held)
    return note

def ticker():
    ticks = iter(range(100))
    return lambda x: next(ticks)

def extend(held, x):
    held.append(repr(x))
    return held, held is x

def default(x, seen=[]):
    seen.append(repr(x))
    return seen

def tally(x):
    tally.calls = getattr(tally, "calls", 0) + 1
    return tally.calls

LIMIT, TOTAL, SEEN, TABLE = 1, 0, [], {"a": 1}

def bump(x):
    global TOTAL
    TOTAL += LIMIT
    return TOTAL

def remember(x):
    SEEN.append(repr(x))
    return SEEN

def rename(x):
    if x == 3: TABLE["b"] = TABLE.pop("a")
    return dict(TABLE)

def refuse(x):
    error = Refusal(repr(x), Settings.scale)
    error.limit = LIMIT
    raise error

def move(x):
    if isinstance(x, Point): x.tags.append("moved")
    return x, Point(Settings.scale), Colour.RED

basket, shared, count, slotted = Basket(), [], counter(0), Slotted()
executor = connect()
"""

CALLABLES = [
    "Basket().fill",
    "Basket()",
    "basket",
    "basket.fill",
    "basket.peek",
    "slotted.add",
    "Settings.note",
    "count",
    "counter(5)",
    *(f"collector({kind})" for kind in ("list", "dict", "set", "bytearray", "collections.deque")),
    "sometimes([])",
    "ticker()",
    "functools.partial(extend, shared)",
    "functools.partial(extend, [])",
    "default",
    "tally",
    "bump",
    "remember",
    "rename",
    "refuse",
    "move",
    "recipe.bake",
    "(lambda x: recipe.bake(LIMIT))",
    "(lambda x: (Settings.scale, Basket.scale, LIMIT))",
    "(lambda x: TABLE[LIMIT])",
]
ARGUMENTS = ["1", "3", "'text'", "shared", "basket", "Basket()", "Point(2)", "[Colour.RED]"]
CHANGES = [
    "Settings.scale = {number}",
    "Settings.history = ['{number}']",
    "LIMIT = {number}",
    "TOTAL = {number}",
    "SEEN.append({number})",
    "TABLE[{number}] = LIMIT",
    "shared.append({number})",
    "shared.clear()",
    "basket.fill({number})",
    "basket = Basket()",
    "count({number})",
    "slotted.add({number})",
    "default({number})",
]


def program(seed):
    draw = random.Random(seed)
    # Each program uses only a few callables, so that each is called again, changed or unchanged.
    callables = draw.sample(CALLABLES, 12)
    lines = []
    for _ in range(STEPS):
        function, roll = draw.choice(callables), draw.random()
        if roll < 0.02:
            lines += ["reload()", "show(executor.submit(recipe.bake, 1).result)"]
        elif roll < 0.35:
            lines.append(draw.choice(CHANGES).format(number=draw.randrange(1, 3)))
        elif roll < 0.7:
            lines.append(f"show(executor.submit({function}, {draw.choice(ARGUMENTS)}).result)")
        else:
            kinds = draw.choice([ARGUMENTS[:2], ARGUMENTS])
            items = ", ".join(draw.choices(kinds, k=12))
            lines.append(f"show(lambda: list(executor.map({function}, [{items}])))")
    return PRELUDE + "\n".join([*lines, "executor.shutdown()"])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_prints_the_same_as_with_loky(script, seed):
    ours, theirs = (script(program(seed), name).splitlines() for name in ("dunlin", "loky"))
    assert len(theirs) > STEPS // 3
    assert ours == theirs
