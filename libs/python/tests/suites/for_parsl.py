from dunlin.parsl import DunlinExecutor
from parsl import Config


def fresh_config():
    return Config(executors=[DunlinExecutor()])
