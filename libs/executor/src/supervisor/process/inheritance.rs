//! Two settings that a process inherits from the supervisor: how it handles signals, and how soon
//! the kernel kills it when the machine runs out of memory.
//!
//! Both are set on the supervisor itself, because running code in the child would need a full fork.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::{mem, ptr};

use nix::libc;

/// How far a task's `oom_score_adj` is above its agent's, on a scale that ends at 1000.
const OOM_MARGIN: i32 = 500;

/// This process's `oom_score_adj`.
#[derive(Debug)]
pub(crate) struct OomScore {
    file: File,
    own: String,
    of_tasks: String,
}

impl OomScore {
    /// This must be called before any change of user, after which the file cannot be opened.
    pub fn open() -> Option<Self> {
        let mut file =
            File::options().read(true).write(true).open("/proc/self/oom_score_adj").ok()?;
        let mut own = String::new();
        file.read_to_string(&mut own).ok()?;
        let of_tasks = (own.trim().parse::<i32>().ok()?.max(0) + OOM_MARGIN).min(1000);
        Some(Self { file, own, of_tasks: of_tasks.to_string() })
    }

    /// Raises the score while `spawn` runs. The new process inherits it, so the kernel kills that
    /// process before it kills the agent or the supervisor.
    pub fn while_raised<T>(&self, spawn: impl FnOnce() -> T) -> T {
        // A sandbox may refuse the change, which is no reason not to run the task.
        let _ = self.file.write_at(self.of_tasks.as_bytes(), 0);
        let spawned = spawn();
        let _ = self.file.write_at(self.own.as_bytes(), 0);
        spawned
    }
}

/// Stops this process from ignoring or blocking signals. An agent that runs under `nohup`, or in the
/// background of a script, ignores some, and tasks should not inherit that.
///
/// SIGPIPE stays ignored, since the standard library restores it in each child.
#[expect(unsafe_code, reason = "the standard library cannot change how signals are handled")]
pub(crate) fn restore_signals() {
    // SAFETY: zeroes are a valid `sigaction` and `sigset_t`, and no handler is installed or removed.
    unsafe {
        for signal in (1..=libc::SIGRTMAX()).filter(|signal| *signal != libc::SIGPIPE) {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
        let mut none = mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, ptr::null_mut());
    }
}
