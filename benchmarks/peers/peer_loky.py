"""loky, the process pool behind joblib."""

from concurrent.futures import Executor
from typing import cast

import loky

from harness import main
from peer_pool import Pool


class Loky(Pool):
    name = "loky"
    version = loky.__version__

    def executor(self, workers: int) -> Executor:
        return cast(Executor, loky.get_reusable_executor(workers))


if __name__ == "__main__":
    main(Loky)
