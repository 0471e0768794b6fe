//! Measures what the processes of one run use.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};
use std::{fs, mem};

use dunlin_protocol::{RunId, Usage};
use nix::time::ClockId;
use rustix::process::Pid;
use tokio::time::sleep;

use super::memory;
use super::procfs::{self, Stat, numbers};
use super::tree::ProcessTree;
use crate::messages::FromSupervisor;
use crate::supervisor::agent::AgentLink;

/// How often a run that goes on is measured.
const PERIOD: Duration = Duration::from_secs(1);

/// The kernel counts for each process from its start. A worker outlives its calls, so its meter has what
/// it had used before the current one.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    before: Usage,
    /// The part of that CPU time which was its children's.
    children_cpu: Duration,
    /// The most memory that the run's processes have been seen to hold together.
    peak_memory: Cell<u64>,
    has_printed: bool,
}

impl Meter {
    /// Tells the agent what a run has used, again and again. `ran` is how long it has run already.
    pub async fn report(
        &self,
        tree: &ProcessTree,
        run: RunId,
        ran: Duration,
        agent: &AgentLink,
    ) -> Infallible {
        let started_ms = started_ms(ran);
        // The reports keep to the run's own seconds, however often this is begun afresh.
        let mut pause = PERIOD.mul_f64(1.0 - ran.div_duration_f64(PERIOD).fract());
        loop {
            sleep(mem::replace(&mut pause, PERIOD)).await;
            let processes = tree.processes();
            if processes.len() > 1
                && let Some(held) = memory::held_over(&processes, self.peak_memory.get())
            {
                self.note_memory(held);
            }
            let usage = self.since_before(total_of(&processes));
            if let Some(slot) = agent.reserve().await {
                slot.send(FromSupervisor::Usage(
                    run,
                    Usage { started_ms, has_printed: self.has_printed, ..usage },
                ));
            }
        }
    }

    pub fn note_memory(&self, bytes: u64) {
        self.peak_memory.set(self.peak_memory.get().max(bytes));
    }

    pub fn note_printed(&mut self) {
        self.has_printed = true;
    }

    /// For a command, given what the kernel counted when its first process was reaped.
    pub fn finish(&self, reaped: Usage) -> Usage {
        self.since_before(reaped)
    }

    /// For a worker that is about to be given calls. After the first time only its own CPU time is read,
    /// which is quick.
    pub fn begin_calls(&mut self, worker: &ProcessTree) {
        if self.before == Usage::default() {
            self.finish_call(worker);
        }
        self.before.cpu = own_cpu(worker.leader()) + self.children_cpu;
    }

    /// For a call that was too short to measure, and so is taken to have kept one CPU busy.
    pub fn skip_call(&mut self, ran: Duration) {
        self.before.cpu += ran;
        self.has_printed = false;
    }

    /// What a worker's call has used. The next call is measured from now.
    pub fn finish_call(&mut self, worker: &ProcessTree) -> Usage {
        let processes = worker.processes();
        let total = total_of(&processes);
        let usage = self.since_before(total);
        for pid in processes {
            // This has the kernel count the process's peak afresh.
            let _ = fs::write(format!("/proc/{pid}/clear_refs"), "5");
        }
        let children_cpu = total.cpu.saturating_sub(own_cpu(worker.leader()));
        *self = Self { before: total, children_cpu, ..Self::default() };
        usage
    }

    fn since_before(&self, total: Usage) -> Usage {
        self.note_memory(total.peak_memory);
        Usage {
            cpu: total.cpu.saturating_sub(self.before.cpu),
            peak_memory: self.peak_memory.get(),
            read: total.read.saturating_sub(self.before.read),
            written: total.written.saturating_sub(self.before.written),
            ..total
        }
    }
}

/// What two sets of processes have used. Their peak is that of the larger.
pub(crate) fn together(one: Usage, other: Usage) -> Usage {
    Usage {
        cpu: one.cpu + other.cpu,
        peak_memory: one.peak_memory.max(other.peak_memory),
        read: one.read + other.read,
        written: one.written + other.written,
        ..one
    }
}

/// When a run began that has gone on for this long.
pub(crate) fn started_ms(ran: Duration) -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(ran).as_millis() as u64
}

/// What these processes, and the children that they have reaped, have used since they started. Their
/// peak is that of the largest.
fn total_of(processes: &[Pid]) -> Usage {
    let mut total = Usage::default();
    for &pid in processes {
        let (status, io) = (procfs::read(pid, "status"), procfs::read(pid, "io"));
        let number = |text, label| numbers(text, label).next().unwrap_or(0);
        total.cpu += own_cpu(pid) + Stat::of(pid).map_or(Duration::ZERO, |stat| stat.children_cpu);
        total.read += number(&io, "read_bytes:");
        total.written += number(&io, "write_bytes:");
        total.peak_memory = total.peak_memory.max(1024 * number(&status, "VmHWM:"));
    }
    total
}

fn own_cpu(pid: Pid) -> Duration {
    let clock = ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid.as_raw_pid()));
    clock.and_then(ClockId::now).map_or(Duration::ZERO, Duration::from)
}
