"""cloudpickle, made to keep the file names that tracebacks need."""

import io
from types import CodeType
from typing import Any

import cloudpickle

NAMELESS = "<dunlin>"


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        if type(obj) is CodeType and obj.co_filename != NAMELESS:
            return named, (obj.replace(co_filename=NAMELESS), obj.co_filename)
        return super().reducer_override(obj)


def named(code: CodeType, file: str) -> CodeType:
    return code.replace(co_filename=file)


def dumps(value: object, protocol: int) -> bytes:
    file = io.BytesIO()
    Pickler(file, protocol).dump(value)
    return file.getvalue()
