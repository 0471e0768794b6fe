//! Checks a part that a gateway has sent, and makes the job that a site stores for it.

use std::sync::Arc;

use super::calls::check_value;
use super::files::check_files;
use crate::api::ApiError;
use crate::api::checks::{check_command, check_cpus, check_name};
use crate::sites::{PartOf, SubmitPart, Work};
use crate::units::Span;
use crate::{
    Body, Command, Function, Inputs, JobId, JobOptions, JobSpec, Resources, Template, Value, limits,
};

impl SubmitPart {
    pub fn into_spec(self) -> Result<JobSpec, ApiError> {
        let Self { of, work } = self;
        let key = Some(format!("part:{:x}:{}", of.origin, of.id));
        let of = PartOf {
            lease: of.lease.min(limits::LEASE),
            runs_before: of.runs_before.min(u32::MAX / 2),
            is_void: work.is_none(),
            ..of
        };
        let options = JobOptions { hidden: true, part: Some(of.into()), ..JobOptions::default() };
        let spec = match work {
            Some(work) => spec_of(work, options).map_err(ApiError::invalid)?,
            None => {
                let nothing =
                    Template::new(Body::Command(Command::default()), Resources::new(1.0, 0));
                JobSpec::uniform(nothing.into(), Inputs::range(0, 1), options)
            }
        };
        Ok(JobSpec { key, ..spec })
    }
}

fn spec_of(work: Work, options: JobOptions) -> Result<JobSpec, String> {
    check(&work)?;
    let mut template = Template { owner: String::new(), ..work.template };
    template.needs = template.needs.normalised();
    match &mut template.body {
        // The ids are the origin's, and must not be taken for those of jobs here.
        Body::Command(command) => {
            command.inputs.iter_mut().for_each(|it| it.task.job = JobId::LAST)
        }
        Body::Call(call) => Arc::make_mut(&mut call.pool).name.clear(),
    }
    let capped = |time| Span(time).capped();
    let options = JobOptions {
        kind: work.kind,
        group: work.group,
        estimate: work.estimate.map(capped),
        at_most_once: work.at_most_once,
        lost_after: work.lost_after.map(capped),
        affinity: work.affinity,
        layout: work.layout,
        rate: work.rate,
        ..options
    };
    Ok(JobSpec::uniform(template.into(), work.inputs.into_iter().collect(), options))
}

fn check(work: &Work) -> Result<(), String> {
    let Work { template, inputs, .. } = work;
    let is_in_order =
        inputs.is_sorted_by(|a, b| a.index < b.index && a.value.is_some() == b.value.is_some());
    if !(is_in_order && (1..=limits::PART_TASKS as usize).contains(&inputs.len())) {
        return Err(format!("a part has 1 to {} tasks, in order", limits::PART_TASKS));
    }
    let is_whole = |part: &Value| matches!(part, Value::Inline(_) | Value::Object(_));
    if !work.values().flat_map(Value::parts).all(is_whole) {
        return Err("it has an upload among its inputs; use an object".into());
    }
    let names = [&work.kind].into_iter().chain(&work.affinity);
    names
        .chain(Some(&work.group).filter(|it| !it.is_empty()))
        .try_for_each(|it| check_name("name", it))?;
    check_cpus("cpus", template.needs.cpus())?;
    if template.further_nodes >= limits::NODES_PER_TASK
        || template.grace > Some(limits::GRACE)
        || template.bytes() > limits::TASK_BYTES
    {
        return Err("its tasks are larger than any may be".into());
    }
    let mut values = inputs.iter().filter_map(|input| input.value.as_ref());
    match &template.body {
        Body::Command(command) => {
            if !command.inputs_from.is_empty()
                || command.inputs.iter().any(|it| it.archive.is_none())
            {
                return Err("a part must come with all its files".into());
            }
            if !values
                .all(|it| matches!(it, Value::Inline(line) if line.len() <= limits::LINE_BYTES))
            {
                return Err("one of its lines is too long".into());
            }
            check_files(command)?;
            check_command(&Command { inputs: Vec::new(), fetched: Vec::new(), ..command.clone() })
        }
        Body::Call(_) if template.is_gang() => Err("only a command can have several nodes".into()),
        Body::Call(call) => {
            if let Function::Code(code) = &call.function {
                check_value(code, None)?;
            }
            values.try_for_each(|value| check_value(value, Some(0)))?;
            check_command(&call.pool.worker)
        }
    }
}
