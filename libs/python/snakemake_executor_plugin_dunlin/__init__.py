"""Snakemake finds this package by its name, and then accepts `--executor dunlin`."""

import asyncio
import os
import queue
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Optional

import dunlin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from .launch import launch

# How many lines of a failed job's standard error are shown.
SHOWN_LINES = 40
# A rule's memory does not count the Snakemake that runs it on its node.
OWN_MEGABYTES = 200

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    # Snakemake's command line understands `Optional[str]`, but not `str | None`.
    pool: Optional[str] = field(default=None, metadata={"help": "The pool that runs the jobs."})
    group: Optional[str] = field(default=None, metadata={"help": "The Dunlin group of the jobs."})


class Executor(RemoteExecutor):  # type: ignore[misc]
    """Runs each job as a call, so that a warm worker has imported Snakemake already."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        # The base class starts the thread that reads this.
        self._news: queue.SimpleQueue[object] = queue.SimpleQueue()
        super().__init__(*arguments, **keywords)
        settings = self.executor_settings or ExecutorSettings()
        self._client = dunlin.Client(
            settings.pool, show_output=False, group=settings.group or "default"
        )

    def run_job(self, job: Any) -> None:
        executor = self._client.options(kind=f"snakemake.{job.name}"[:60], **_needs(job))
        future = executor.submit(launch, self.format_job_exec(job), os.getcwd(), self.envvars())
        self.report_job_submission(SubmittedJobInfo(job, future.id, {"future": future}))
        future.add_done_callback(self._news.put)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        for info in active_jobs:
            future = info.aux["future"]
            if not future.done():
                yield info
            elif not future.cancelled() and future.exception() is None:
                self.report_job_success(info)
            else:
                self.report_job_error(info, msg=self._describe_failure(future))

    async def sleep(self) -> None:
        await asyncio.to_thread(self._wait_for_news)

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        self._client._abandon()

    def shutdown(self) -> None:
        with self.lock:
            self.wait = False
        self._news.put(None)
        super().shutdown()
        self._client.shutdown()

    def _wait_for_news(self) -> None:
        with suppress(queue.Empty):
            self._news.get(timeout=1)
            while True:
                self._news.get_nowait()

    def _describe_failure(self, future: dunlin.Future[None]) -> str:
        job, task = future.id.split(".")
        cause = "was cancelled" if future.cancelled() else f"failed: {future.exception()}"
        cause = cause.replace("--memory", "the resource mem_mb")
        text = ""
        with suppress(dunlin.DunlinError):
            text = self._client.job(job).output(int(task), stderr=True).decode(errors="replace")
        tail = "".join(text.splitlines(keepends=True)[-SHOWN_LINES:])
        return f"The job {cause}. `dunlin logs {job} --task {task} --stderr` ends with:\n{tail}"


def _needs(job: Any) -> Any:
    """The job's threads and resources as options. A resource that is not known yet is left out."""
    amounts = {
        name: value for name, value in job.resources.items() if isinstance(value, int) and value
    }
    needs: dict[str, object] = {"cpus": max(job.threads, 1), "gpus": amounts.get("gpu", 0)}
    if "mem_mb" in amounts:
        needs["memory"] = (amounts["mem_mb"] + OWN_MEGABYTES) << 20
    if "runtime" in amounts:
        needs["timeout"] = 60 * amounts["runtime"]
    return needs
