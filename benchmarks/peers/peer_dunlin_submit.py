"""Dunlin with one `submit` and one future for each call, in place of `map`."""

import tasks
from harness import main
from peer_dunlin import Dunlin


class DunlinSubmit(Dunlin):
    name = "dunlin_submit"

    def call(self, count: int) -> None:
        futures = [self.client.submit(tasks.noop, value) for value in range(count)]
        assert [future.result() for future in futures] == list(range(count))


if __name__ == "__main__":
    main(DunlinSubmit)
