"""Which state lasts from one call to the next, and which objects can be sent to a worker."""

import errno
import functools
import os
import pickle
import urllib.error
from dataclasses import dataclass

import numpy
import pytest
from dunlin import pickling
from dunlin.copies import Copies


def copies_of(code):
    received = pickling.open_function(code)
    return Copies(received.pickled, received.buffers)


def calls(function, *arguments):
    """Calls the function with each argument in turn, as one worker would, and lists the results."""
    dumped = pickling.dump_function(function, b"", None, pytest.fail, None)
    copies = copies_of(dumped.code)
    made = (copies.for_call(dumped.dump((argument,)), ()) for argument in arguments)
    return [function(*args) for function, args in made]


def test_a_copy_serves_again_only_until_a_call_changes_it():
    first, second = [1], [2]

    def move(is_moving):
        before = id(first), len(first)
        if is_moving:
            second.insert(0, first.pop())
        return first, before

    results = [before for _, before in calls(move, 0, 0, 0, 1, 0, 1, 1, 1, 0)]
    assert {size for _, size in results} == {1}
    assert results[1] == results[2] == results[3] != results[4]


def test_each_call_can_write_to_its_own_large_array(client):
    large, frozen = numpy.zeros(1 << 15), numpy.arange(1 << 15)
    frozen.flags.writeable = False

    def add(place):
        large[place] += frozen[place]
        return float(large.sum())

    assert list(client.map(add, range(1200))) == list(range(1200))


def test_a_class_has_only_the_attributes_that_it_has_in_the_client(client):
    class Base:
        rate = 1

    class Child(Base):
        pass

    def read(_):
        seen = Child.rate, hasattr(Child, "mark")
        Child.mark = True
        return seen

    for rate in (2, 1, 2, 1):
        Child.rate = rate
        assert set(client.map(read, range(40))) == {(rate, False)}


@pytest.mark.parametrize("function", ["predict", "Estimator().fit", "look_up"])
def test_a_scripts_own_global_is_loaded_once_in_each_worker(script, function):
    source = f"""
        import dunlin, functools, os
        MODEL, WORDS = None, []
        def load():
            global MODEL
            if MODEL is None:
                MODEL = os.urandom(8)
                WORDS.append("set up with it")
        def predict(_):
            load()
            return os.getpid(), MODEL, len(WORDS)
        class Estimator:
            fits = 0
            def fit(self, row):
                self.fits += 1
                return *predict(row)[:2], self.fits
        @functools.cache
        def table():
            return os.urandom(8)
        def look_up(_):
            return os.getpid(), table(), 1
        with dunlin.Client() as client:
            results = set(client.map({function}, range(500)))
        print(len(results) == len({{pid for pid, *_ in results}}), {{last for *_, last in results}})
    """
    assert script(source) == "True {1}"


def test_the_helpers_of_functools_travel(client):
    @functools.lru_cache(maxsize=50)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @functools.singledispatch
    def kind(_):
        return "other"

    kind.register(int, lambda _: "int")

    class Square:
        @functools.cached_property
        def area(self):
            return 4

    assert client.submit(fibonacci, 80).result() == fibonacci(80)
    assert client.submit(lambda: fibonacci.cache_info().maxsize).result() == 50
    assert list(client.map(kind, [1, "a"])) == ["int", "other"]
    assert client.submit(lambda square: square.area, Square()).result() == 4


def test_an_object_with_slots_comes_back(client):
    class Pair:
        __slots__ = ("__hidden", "shown")

        def __init__(self, value):
            self.shown, self.__hidden = value, -value

        def both(self):
            return self.shown, self.__hidden

    assert client.submit(lambda pair: Pair(pair.both()[1]), Pair(1)).result().both() == (-1, 1)


def test_an_exception_with_its_own_constructor_arrives_whole(client):
    class BadRow(ValueError):
        __slots__ = ("row",)

        def __init__(self, file, *, row):
            super().__init__(f"{file}:{row}")
            self.file, self.row = file, row

    class Missing(FileNotFoundError):
        def __init__(self, name):
            super().__init__(errno.ENOENT, "no sample", name)

    @dataclass(frozen=True)
    class Late(Exception):
        seconds: int

    def fail(make):
        raise make()

    for make in (
        lambda: BadRow("a.csv", row=3),
        lambda: Missing("s1"),
        lambda: Late(seconds=2),
        lambda: urllib.error.ContentTooShortError("cut", b"ab"),
    ):
        for error in client.submit(fail, make).exception(), client.submit(make).result():
            expected = make()
            assert (type(error), str(error)) == (type(expected), str(expected))
            assert (error.args, vars(error)) == (expected.args, vars(expected))
    assert client.submit(fail, lambda: BadRow("a.csv", row=3)).exception().row == 3


def test_a_key_gives_one_job_to_a_script_with_classes_and_sets(script):
    source = """
        import dataclasses, dunlin, enum, os, typing
        T = typing.TypeVar("T")
        class Mode(enum.Enum):
            FAST = 1
        @dataclasses.dataclass(frozen=True)
        class Trial(typing.Generic[T]):
            name: str
            mode: Mode = Mode.FAST
        WORDS = set("abcdefgh")
        def run(trial, others):
            return trial if trial.name in WORDS and trial.name not in {"x", "y", "z"} else None
        client = dunlin.Client(key=os.getcwd())
        for _ in range(2):
            job = client.submit_map(run, [Trial("a")], [set(map(Trial, WORDS))])
            print(job.id, list(job.results()) == [Trial("a")])
    """
    printed = {line for _ in range(2) for line in script(source).splitlines()}
    assert len(printed) == 1 and printed.pop().endswith("True")


def test_every_interface_shows_an_exception_as_text(client, cli):
    def fail(size):
        raise (
            LookupError("no such sample\nsee the sheet", os.urandom(size)) if size else KeyError(7)
        )

    def explain():
        raise ValueError("two\nlines")

    job = client.submit_map(fail, [0, 100_000])
    job.wait()
    assert "the function failed: KeyError: 7" in cli("tasks", job.id)
    assert job.output(stderr=True).startswith(b"Traceback")
    assert job.output() == b""
    with pytest.raises(KeyError):
        list(job.results())
    assert len(client.submit(fail, 100_000).exception().args[1]) == 100_000

    job = client.submit_map(lambda _: explain(), [0])
    assert job.wait()["reason"] == "the function failed: ValueError: two"


def test_a_function_in_the_first_stored_form_is_still_called():
    code = pickle.dumps((pickling.PYTHON, b"sender", pickle.dumps(functools.partial(pow, 2))))
    function, args = copies_of(code).for_call(pickle.dumps((5,)), ())
    assert function(*args) == 32


def test_the_classes_of_typing_travel(script):
    source = """
        import abc, dunlin
        from typing import Generic, NamedTuple, Protocol, TypedDict, TypeVar
        T = TypeVar("T")
        class Point(NamedTuple):
            x: int
            y: int = 2
        class Box(NamedTuple, Generic[T]):
            x: T
        class Row(TypedDict):
            x: int
        class Shape(Protocol[T]):
            __slots__ = ()
        class Base(abc.ABC, Generic[T]):
            __slots__ = ("x",)
        def make(point):
            return Point(point.y), Box(point.x), Row(x=1), Shape, type(Base())
        with dunlin.Client() as client:
            print(list(client.map(make, [Point(1)] * 9)) == [make(Point(1))] * 9)
    """
    assert script(source) == "True"


def test_an_enums_members_keep_their_attributes(script):
    source = """
        import dunlin, enum
        class Planet(enum.Enum):
            A = 1, 2
            B = 3, 4
            def __init__(self, mass, radius):
                self.mass = mass
        with dunlin.Client() as client:
            print(list(client.map(lambda planet: planet.mass, [*Planet] * 2)))
    """
    assert script(source) == "[1, 3, 1, 3]"


def test_a_function_among_the_arguments_brings_its_globals(script):
    source = """
        import dunlin, functools, os
        MODEL = None
        @functools.cache
        def data():
            return os.getpid(), os.urandom(8)
        def score():
            global MODEL
            MODEL = MODEL or os.urandom(8)
            return K, MODEL
        def run(function, _):
            return data(), *function()
        with dunlin.Client() as client:
            for K in range(3):
                results = set(client.map(run, [score] * 40, range(40)))
                pids = {pid for (pid, _), *_ in results}
                print({k for _, k, _ in results}, len(results) == len(pids), end=" ")
    """
    assert script(source) == "{0} True {1} True {2} True"


@pytest.mark.parametrize("function", ["look_up", "Store().weigh"])
def test_a_ready_flag_is_kept_only_along_with_the_state_that_it_guards(script, function):
    source = f"""
        import dunlin
        READY = False
        class Store:
            weight = 0
            def weigh(self, _):
                global READY
                if not READY:
                    self.weight, READY = 9, True
                return self.weight
        def look_up(_):
            global READY
            if not READY:
                Store.weight, READY = 9, True
            return Store.weight
        with dunlin.Client() as client:
            for _ in range(2):
                for function in {function}, lambda _: Store.weight:
                    print(set(client.map(function, range(40))), end="")
    """
    assert script(source) == "{9}{0}{9}{0}"


def test_map_gives_the_same_for_any_iterable(client):
    missing, held = object(), []

    def grow():
        for size in range(3):
            held.append(size)
            yield held

    for items in [missing], iter([missing]), {0: missing}.values():
        assert list(client.map(lambda item: item is missing, items)) == [True]
    assert list(client.map(lambda item: (len(item), held)[0], grow())) == [1, 2, 3]


def test_a_function_among_the_arguments_keeps_what_it_loaded_into_a_class(script):
    source = """
        import dunlin, functools
        READY = False
        class Store:
            pass
        def look_up():
            global READY
            if not READY:
                Store.table, READY = 9, True
            return Store.table + Store.offset
        @functools.cache
        def one():
            return 1
        with dunlin.Client() as client:
            for Store.offset in range(3):
                print(set(client.map(lambda get: one() * get(), [look_up] * 40)), end="")
    """
    assert script(source) == "{9}{10}{11}"
