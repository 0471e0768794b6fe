import snakemake.common.tests


class TestWorkflows(snakemake.common.tests.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "dunlin"

    def get_executor_settings(self):
        from snakemake_executor_plugin_dunlin import ExecutorSettings

        return ExecutorSettings()
