//! Makes plain tasks of a graph that has sweeps in it.
//!
//! A *step* is one entry of the submission's `tasks`. It is either one task, or one for each input of
//! its sweep.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::GraphTask;
use super::after::{Budget, Links, Named};
use super::own_files::filled_paths;
use super::sweep::{Expansion, Sweep};
use crate::api::checks::check_name;
use crate::api::lists::too_many_in_graph;
use crate::placeholder::{self, FilledPath, Filling};
use crate::{Command, Input, limits, wire};

pub(super) struct Steps<'a>(Vec<Step<'a>>);

pub(super) struct Step<'a> {
    pub task: &'a GraphTask,
    /// Steps that have the same sweep share this.
    pub sweep: Option<Rc<Expansion>>,
}

/// Where a step's sweep comes from. It is the job's, the step's own, or the product of both.
struct Source<'a> {
    of_job: Option<&'a Sweep>,
    own: Option<Sweep>,
    fingerprint: u64,
}

impl<'a> Steps<'a> {
    /// `shared` are the names in braces in the texts that the job gives to every task.
    pub fn new(
        tasks: &'a [GraphTask],
        of_job: Option<&Sweep>,
        shared: &BTreeSet<&str>,
    ) -> Result<Self, String> {
        if tasks.iter().any(|task| task.name.is_empty()) {
            return Err("each task of a graph needs a `name`".into());
        }
        let of_job = of_job.map(|sweep| (sweep, sweep.fingerprint()));
        if of_job.is_some() && !tasks.iter().any(GraphTask::wants_jobs_sweep) {
            return Err(
                "no task of the graph uses the job's sweep; put one of its placeholders in \
                        the name of each task that should, as in name = \"align-{sample}\""
                    .into(),
            );
        }
        let sources: Vec<_> = tasks.iter().map(|task| Source::of(task, of_job)).collect();
        let mut used = HashMap::new();
        for (task, source) in tasks.iter().zip(&sources) {
            if let Some(source) = source {
                let names = used.entry(source.fingerprint).or_insert_with(|| shared.clone());
                names.extend(task.placeholders());
            }
        }

        let mut expansions = HashMap::new();
        let mut steps = Vec::with_capacity(tasks.len());
        let mut count = 0;
        for (task, source) in tasks.iter().zip(sources) {
            let mut step = Step { task, sweep: None };
            if let Some(source) = source {
                let fingerprint = source.fingerprint;
                if let Some(used) = used.remove(&fingerprint) {
                    let expansion = source.into_sweep().expand(&used);
                    expansions.insert(fingerprint, Rc::new(expansion.map_err(step.blame())?));
                }
                step.sweep = Some(Rc::clone(&expansions[&fingerprint]));
            }
            count += step.count();
            if count > limits::GRAPH_TASKS {
                return Err(too_many_in_graph());
            }
            steps.push(step);
        }

        let of_job = of_job.and(steps.iter().find(|step| step.task.wants_jobs_sweep()));
        for step in &steps {
            step.check(of_job.and_then(|step| step.sweep.as_deref())).map_err(step.blame())?;
        }
        Ok(Self(steps))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Step<'a>> {
        self.0.iter()
    }

    /// Makes every task, with no sweep and nothing left to fill in. Each gets the `env` and the
    /// `fetch` of `shared`, which may have placeholders too.
    pub fn expand(&self, shared: &Command, has_kind: bool) -> Result<Vec<GraphTask>, String> {
        let mut budget = Budget::default();
        for step in &self.0 {
            budget.spend(step.count().saturating_mul(shared.bytes() + text_bytes(step.task)))?;
        }
        let named = self.0.iter().map(|step| step.name_tasks(&mut budget).map_err(step.blame()));
        let named = named.collect::<Result<Vec<_>, _>>()?;
        let mut links = Links::new(&named)?;

        let mut tasks = Vec::with_capacity(self.0.iter().map(Step::count).sum());
        for (step, own) in self.0.iter().zip(&named) {
            let model = step.model(shared, has_kind).map_err(step.blame())?;
            let texts = model.command.iter().chain(model.texts_outside_command());
            let braces = texts.map(|text| text.matches('{').count()).sum::<usize>();
            for (ordinal, input) in step.inputs().enumerate() {
                budget.check_filling(braces, &input)?;
                let mut task = fill(&model, &input, step.filling());
                budget.spend(text_bytes(&task).saturating_sub(text_bytes(&model)))?;
                task.name.clone_from(&own.names[ordinal]);
                for text in &step.task.after {
                    links.resolve(text, own, (ordinal, &input), &mut task.after, &mut budget)?;
                }
                tasks.push(task);
            }
        }
        Ok(tasks)
    }
}

impl Step<'_> {
    pub fn filling(&self) -> Filling {
        self.sweep.as_ref().map_or(Filling::Nothing, |sweep| sweep.filling())
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        (0..self.count() as u32).map(|ordinal| match &self.sweep {
            Some(sweep) => sweep.inputs.get(ordinal),
            None => Input { index: 0, value: None },
        })
    }

    /// Puts the step's name before an error.
    pub fn blame(&self) -> impl Fn(String) -> String {
        |cause| format!("the task `{:.200}`: {cause}", self.task.name)
    }

    fn count(&self) -> usize {
        self.sweep.as_ref().map_or(1, |sweep| sweep.inputs.count() as usize)
    }

    /// Checks the step's braces. Without a sweep they are plain text, unless they look meant for the
    /// job's sweep. An argument with spaces is likely to be a program, and so is passed over.
    fn check(&self, of_job: Option<&Expansion>) -> Result<(), String> {
        let task = self.task;
        if let Some(sweep) = &self.sweep {
            return sweep.placeholders.check(&task.command, task.texts_outside_command());
        }
        let Some(sweep) = of_job else { return Ok(()) };
        let words = task.command.iter().filter(|word| !word.contains(char::is_whitespace));
        let names = placeholder::names(words.chain(task.paths()));
        match names.into_iter().find(|name| sweep.placeholders.contains(name)) {
            Some(name) => Err(format!(
                "it uses `{{{name}}}`, but runs only once; to run it for each, put a placeholder in \
                 its name, as in `{}-{{{name}}}`",
                task.name
            )),
            None => Ok(()),
        }
    }

    fn name_tasks(&self, budget: &mut Budget) -> Result<Named<'_>, String> {
        let name = &self.task.name;
        check_name("name", name)?;
        let Some(sweep) = &self.sweep else {
            return Ok(Named { step: name, sweep: None, names: vec![name.clone()] });
        };
        let has_values =
            placeholder::names([name]).iter().any(|it| sweep.placeholders.contains(it));
        let mut names = Vec::with_capacity(self.count());
        for input in self.inputs() {
            let filled = placeholder::fill(name, &input, sweep.filling());
            let filled = if has_values { filled } else { format!("{filled}-{}", input.index) };
            check_name("name", &filled)?;
            budget.spend(filled.len().saturating_sub(name.len()))?;
            names.push(filled);
        }
        let mut seen = HashSet::with_capacity(names.len());
        if let Some(repeated) = names.iter().find(|name| !seen.insert(*name)) {
            return Err(format!(
                "two of its tasks would be named `{repeated}`; put a placeholder that tells them \
                 apart in its name"
            ));
        }
        Ok(Named { step: name, sweep: Some(sweep), names })
    }

    /// What the step's tasks have in common, with its placeholders not yet filled in.
    fn model(&self, shared: &Command, has_kind: bool) -> Result<GraphTask, String> {
        let mut model = GraphTask {
            after: Vec::new(),
            array: None,
            each_line: None,
            each_row: None,
            param: Default::default(),
            env: shared.env.clone().into_iter().chain(self.task.env.clone()).collect(),
            fetch: [&shared.fetch[..], &self.task.fetch].concat(),
            ..self.task.clone()
        };
        if let Some(sweep) = &self.sweep {
            sweep.placeholders.check(&[], shared.env.values().chain(&shared.fetch))?;
            // A step's tasks take similar times, whereas many steps may have `sh` as their program.
            if !has_kind {
                model.kind.get_or_insert_with(|| self.task.name.clone());
            }
        }
        Ok(model)
    }
}

impl<'a> Source<'a> {
    /// `of_job` is the job's sweep, with its fingerprint.
    fn of(task: &GraphTask, of_job: Option<(&'a Sweep, u64)>) -> Option<Self> {
        let of_job = of_job.filter(|_| task.wants_jobs_sweep());
        let own = task.own_sweep();
        let fingerprint = match (of_job, own.as_ref().map(Sweep::fingerprint)) {
            (Some((_, job)), Some(own)) => wire::digest(&(job, own)),
            (Some((_, only)), None) | (None, Some(only)) => only,
            (None, None) => return None,
        };
        Some(Self { of_job: of_job.map(|(sweep, _)| sweep), own, fingerprint })
    }

    fn into_sweep(self) -> Sweep {
        let Some(of_job) = self.of_job else { return self.own.expect("a source has a sweep") };
        let mut sweep = of_job.clone();
        sweep.parameters.extend(self.own.into_iter().flat_map(|own| own.parameters));
        sweep
    }
}

fn fill(model: &GraphTask, input: &Input, filling: Filling) -> GraphTask {
    let mut task = model.clone();
    for text in task.command.iter_mut().chain(task.env.values_mut()) {
        *text = placeholder::fill(text, input, filling);
    }
    for path in task.outputs.iter_mut().chain(&mut task.fetch) {
        *path = FilledPath::new(path, input, filling).into_text();
    }
    task.send = filled_paths(&model.send, input, filling).map(|(_, path)| path.name).collect();
    task
}

/// Roughly what each of a task's copies takes.
fn text_bytes(task: &GraphTask) -> usize {
    let keys = task.env.keys().chain(task.resource.keys()).chain(task.require.keys());
    let texts = task.command.iter().chain(task.texts_outside_command()).chain(keys);
    texts.chain(task.require.values()).chain(&task.kind).map(|text| 3 + text.len()).sum()
}
