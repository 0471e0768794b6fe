//! Takes a submission apart, has each part checked, and puts the results together as a job.

use std::collections::BTreeSet;
use std::mem;
use std::path::Path;

use super::calls::Calls;
use super::files::sent_files;
use super::graph::Graph;
use super::own_files::OwnFiles;
use super::sizes::OwnNeeds;
use super::sweep::Sweep;
use super::template::{TaskDefaults, Tasks};
use super::{Attachment, GraphTask, NamedFiles, Submit, redirects};
use crate::api::checks::{check_command, check_name};
use crate::api::{ApiError, lists};
use crate::placeholder::{self, Filling, Row};
use crate::units::Swept;
use crate::{Body, Command, Dependency, Inputs, JobSpec, Redirects, limits};

/// The command of a job of `commands`. Each task has its own line in this variable.
pub const SHELL: [&str; 3] = ["bash", "-c", r#"eval "$DUNLIN_INPUT""#];

/// If `image` is a relative path, makes it start at `here`. Anything else is a name for Podman.
pub fn locate_image(image: &mut String, here: &str) {
    if (image.starts_with('.') || image.ends_with(".sif") && !image.contains("://"))
        && let Ok(path) = std::path::absolute(Path::new(here).join(&image))
    {
        *image = path.to_string_lossy().into_owned();
    }
}

/// What a client needs to know or settle before it sends a submission.
impl Submit {
    /// Whether the job has files to send or to keep, and so is best run in scratch folders.
    pub fn has_files(&self) -> bool {
        !(self.send.is_empty()
            && self.send_modes.is_empty()
            && self.fetch.is_empty()
            && self.send_each.is_empty()
            && self.inputs_from.is_empty())
            || self.tasks.iter().any(|task| task.paths().next().is_some())
    }

    pub fn has_image(&self) -> bool {
        self.image.is_some() || self.tasks.iter().any(|task| task.image.is_some())
    }

    /// The contents of the files that every task is sent, and then those of each entry of `files`.
    pub fn attachments_mut(&mut self) -> impl Iterator<Item = Vec<&mut Attachment>> {
        let own = self.files.values_mut().map(NamedFiles::attachments_mut);
        [self.send.values_mut().chain(&mut self.stdin).collect()].into_iter().chain(own)
    }

    /// Whether the job as a whole has an array, lines, rows or parameters.
    pub fn has_sweep(&self) -> bool {
        self.array.is_some()
            || self.each_line.is_some()
            || self.commands.is_some()
            || self.each_row.is_some()
            || !self.param.is_empty()
    }

    /// Whether checking the job may take far longer than the size of the request suggests.
    pub fn may_grow(&self) -> bool {
        let is_swept_graph = self.has_sweep() && !self.tasks.is_empty();
        let fills_each = self.sizes().chain(&self.stdout).chain(&self.stderr).next().is_some();
        is_swept_graph
            || fills_each
            || !self.files.is_empty()
            || self.tasks.iter().any(GraphTask::has_own_sweep)
    }

    /// The names in braces in all the texts that the job's own sweep fills in.
    pub fn placeholders(&self) -> BTreeSet<&str> {
        let mut names = placeholder::names(self.command.iter().chain(self.texts_outside_command()));
        let in_paths = placeholder::names(self.stdout.iter().chain(&self.stderr));
        names.extend(in_paths.into_iter().filter(|name| *name != "job"));
        for task in self.tasks.iter().filter(|task| task.wants_jobs_sweep()) {
            names.extend(task.placeholders().iter().filter(|it| !task.param.contains_key(**it)));
        }
        names
    }

    /// Settles `cwd` for a submitter whose own folder is `here`, an absolute path. A relative `cwd`
    /// starts there, and a job with no `cwd`, files or pool runs there. Any braces in `here` are
    /// escaped, so that they are not taken for placeholders.
    ///
    /// Call this last, because the outcome depends on the job's sweep and files.
    pub fn start_from(&mut self, here: &str) {
        let of_tasks = self.tasks.iter_mut().map(|task| &mut task.image);
        of_tasks.chain([&mut self.image]).flatten().for_each(|image| locate_image(image, here));
        let here = placeholder::escape(here, self.filling());
        self.cwd = match self.cwd.take() {
            None if self.has_files() || self.pool.is_some() => None,
            None => Some(here),
            Some(cwd) if self.begins_with_absolute_value(&cwd) => Some(cwd),
            Some(cwd) => match std::path::absolute(Path::new(&here).join(&cwd)) {
                Ok(path) => path.into_os_string().into_string().ok(),
                Err(_) => Some(cwd),
            },
        };
    }

    /// Whether `cwd` begins with a placeholder whose first value is an absolute path.
    fn begins_with_absolute_value(&self, cwd: &str) -> bool {
        let Some(name) = placeholder::leading(cwd) else { return false };
        if let Some(values) = self.param.get(name) {
            let is_punctuation = |c: char| c.is_whitespace() || "[\"".contains(c);
            return values.text().trim_start_matches(is_punctuation).starts_with('/');
        }
        if let ("line", Some([line, ..])) = (name, self.each_line.as_deref()) {
            return line.starts_with('/');
        }
        let Some([row, ..]) = self.each_row.as_deref() else { return false };
        let value = Row::parse(row.text()).and_then(|row| row.get(name));
        value.is_some_and(|value| value.starts_with('/'))
    }

    /// The other texts in which the job's own sweep fills in placeholders, apart from its redirects.
    fn texts_outside_command(&self) -> impl Iterator<Item = &String> {
        let paths = self.cwd.iter().chain(&self.fetch).chain(&self.send_each);
        self.env.values().chain(paths).chain(&self.affinity).chain(self.sizes())
    }

    fn sizes(&self) -> impl Iterator<Item = &String> {
        let cpus = self.cpus.iter().filter_map(Swept::text);
        cpus.chain(self.memory.iter().filter_map(Swept::text))
    }

    pub(super) fn clone_sweep(&self) -> Option<Sweep> {
        self.has_sweep().then(|| Sweep {
            array: self.array.clone(),
            lines: self.each_line.clone().or_else(|| self.commands.clone()),
            rows: self.each_row.clone(),
            parameters: self.param.clone(),
        })
    }

    /// What the job's tasks fill in on their nodes. A graph's are filled in before they are stored.
    fn filling(&self) -> Filling {
        if !self.tasks.is_empty() {
            Filling::Nothing
        } else if self.each_row.is_some() || !self.param.is_empty() {
            Filling::Row
        } else if self.each_line.is_some() || self.commands.is_some() {
            Filling::Line
        } else if self.array.is_some() {
            Filling::Index
        } else {
            Filling::Nothing
        }
    }
}

/// What the controller does with a submission.
impl Submit {
    /// Checks the submission, and makes the job that is to be stored. If the job names a pool, the
    /// result has only the pool's name, and the controller fills in its definition.
    pub fn into_spec(self) -> Result<JobSpec, ApiError> {
        self.check().map_err(ApiError::invalid)
    }

    fn check(mut self) -> Result<JobSpec, String> {
        self.expand_shorthands()?;
        let Tasks { template, inputs, graph, own_files, sizes, kind } = self.take_tasks()?;
        if template.is_gang() && inputs.count() > limits::GANG_TASKS {
            return Err(format!(
                "at most {} tasks may each have several `nodes`",
                limits::GANG_TASKS
            ));
        }
        let after = self.dependencies()?;
        let key = self.key.take();
        if let Some(key) = &key {
            check_name("key", key)?;
        }
        let is_of_calls = matches!(template.body, Body::Call(_));
        if self.transient && !is_of_calls {
            return Err("only a job of calls can be `transient`".into());
        }
        if self.retry_on.iter().any(|cause| cause.is_exit_status() == is_of_calls) {
            return Err(
                "`retry_on` takes exit statuses for commands, and exceptions for calls".into()
            );
        }
        if self.max_memory.is_some() && self.memory.is_none() && graph.is_empty() {
            return Err("`max_memory` needs `memory`, which is the limit to begin with".into());
        }
        self.hidden |= is_of_calls;
        let spec = JobSpec::uniform(template, inputs, self.into_options(kind)?);
        Ok(JobSpec { graph, after, key, own_files, sizes, ..spec })
    }

    /// Rewrites `commands`, and an array's `%`, as the fields that they stand for.
    fn expand_shorthands(&mut self) -> Result<(), String> {
        if let Some(commands) = self.commands.take() {
            if self.has_sweep() || !self.command.is_empty() || !self.tasks.is_empty() {
                return Err(
                    "`commands` are the job's tasks, so it can have no other command or sweep"
                        .into(),
                );
            }
            self.each_line = Some(commands);
            self.command = SHELL.map(String::from).into();
        }
        if let Some((ranges, limit)) = self.array.as_ref().and_then(|array| array.split_once('%')) {
            let limit =
                limit.parse().map_err(|_| "after an array's `%`, give how many may run at once")?;
            self.max_running.get_or_insert(limit);
            self.array = Some(ranges.to_owned());
        }
        Ok(())
    }

    /// Decides whether the job is a graph, calls or a command, and makes its tasks accordingly.
    fn take_tasks(&mut self) -> Result<Tasks, String> {
        let mut others = Vec::from_iter(self.texts_outside_command().cloned());
        let mut command = self.take_command()?;
        others.extend(command.redirected_paths().map(|path| path.replace(Redirects::JOB, "")));
        let sweep = self.take_sweep();
        let calls = self.take_calls();
        let graph = Graph::new(mem::take(&mut self.tasks));
        let files = OwnFiles::new(mem::take(&mut self.files))?;
        let defaults = self.task_defaults();

        if calls.has_function_or_arguments() && !calls.has_workers() {
            return Err("a call needs a `pool`; `dunlin pool set` defines one".into());
        }
        if !self.send_each.is_empty() && (sweep.is_none() || graph.is_some()) {
            return Err(format!(
                "only a sweep of one command can send each task its own `{:.200}`; in a graph, give \
                 `send` to the tasks that need the file",
                self.send_each[0]
            ));
        }
        let is_plain_command = graph.is_none() && !calls.has_workers();
        if let Some(text) = self.sizes().next().filter(|_| sweep.is_none() || !is_plain_command) {
            return Err(format!(
                "only a sweep of one command can fill in the amount `{text:.200}`"
            ));
        }
        if command.redirects.is_some() && !is_plain_command {
            return Err(
                "`stdin`, `stdout` and `stderr` are for a job of one command, or a sweep of it"
                    .into(),
            );
        }
        if let Some(graph) = graph {
            if !command.argv.is_empty() || calls.has_workers() {
                return Err("a graph's tasks each have their own command, so the job cannot also \
                            have a command or calls"
                    .into());
            }
            return graph.into_tasks(command, sweep, files, &defaults);
        }
        if calls.has_workers() {
            return calls.into_tasks(command, sweep.is_some(), &defaults);
        }
        check_command(&command)?;
        let inputs = match sweep {
            Some(sweep) => sweep.into_inputs(&command, &others)?,
            None => Inputs::range(0, 1),
        };
        let own_files = files.for_sweep(&self.send_each, &command, &inputs)?;
        redirects::check(&mut command, &inputs)?;
        let needs = OwnNeeds { cpus: &self.cpus, memory: &self.memory };
        let sizes = needs.sizes(&command, &inputs, &defaults)?;
        let mut tasks = defaults.uniform_tasks(Body::Command(command), inputs)?;
        if let Some(sizes) = &sizes {
            tasks.template = sizes.templates[0].clone();
        }
        Ok(Tasks { own_files, sizes, ..tasks })
    }

    /// This must come before `take_sweep`, because the sweep decides how the command is filled in.
    fn take_command(&mut self) -> Result<Command, String> {
        let modes = mem::take(&mut self.send_modes);
        let stdin = self.stdin.take().map(Attachment::into_value).transpose()?;
        let redirects = Redirects { stdin, stdout: self.stdout.take(), stderr: self.stderr.take() };
        Ok(Command {
            redirects: (redirects != Redirects::default()).then(|| redirects.into()),
            argv: mem::take(&mut self.command),
            env: mem::take(&mut self.env),
            inherited_env: mem::take(&mut self.inherited_env),
            cwd: self.cwd.take(),
            image: self.image.take(),
            filling: self.filling(),
            send: sent_files(mem::take(&mut self.send), modes, &self.send_times)?,
            fetch: mem::take(&mut self.fetch),
            inputs_from: self.inputs_from.iter().map(|job| job.0).collect(),
            ..Command::default()
        })
    }

    fn take_sweep(&mut self) -> Option<Sweep> {
        if !self.has_sweep() {
            return None;
        }
        Some(Sweep {
            array: self.array.take(),
            lines: self.each_line.take(),
            rows: self.each_row.take(),
            parameters: mem::take(&mut self.param),
        })
    }

    fn take_calls(&mut self) -> Calls {
        Calls {
            pool: self.pool.take(),
            has_own_workers: self.worker,
            has_parent: self.parent.is_some(),
            function: self.function.take(),
            code: self.code.take(),
            args: self.args.take(),
            each_args: self.each_args.take(),
            payloads: self.payloads.take(),
        }
    }

    fn task_defaults(&self) -> TaskDefaults<'_> {
        TaskDefaults {
            cpus: self.cpus.as_ref().and_then(Swept::same),
            memory: self.memory.as_ref().and_then(Swept::same),
            gpus: self.gpus,
            resource: &self.resource,
            require: &self.require,
            timeout: self.timeout,
            grace: self.grace,
            nodes: self.nodes,
            priority: self.priority,
            kind: self.kind.as_deref(),
        }
    }

    /// The jobs to wait for, as in [`JobSpec::after`].
    fn dependencies(&self) -> Result<Vec<Dependency>, String> {
        if self.after.len() + self.after_any.len() + self.inputs_from.len() > limits::AFTER_JOBS {
            return Err(lists::too_many_awaited());
        }
        let must_succeed = self
            .after
            .iter()
            .chain(&self.inputs_from)
            .map(|job| Dependency { job: job.0, must_succeed: true });
        let must_end =
            self.after_any.iter().map(|job| Dependency { job: job.0, must_succeed: false });
        Ok(must_succeed.chain(must_end).collect())
    }
}
