//! Gives each task of a sweep the CPUs and memory that its own values ask for.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use super::GraphTask;
use super::template::TaskDefaults;
use crate::units::{Size, Swept};
use crate::{Body, Command, Inputs, Sizes, limits, placeholder};

pub(super) struct OwnNeeds<'a> {
    pub cpus: &'a Option<Swept<f64>>,
    pub memory: &'a Option<Swept<Size>>,
}

impl OwnNeeds<'_> {
    /// Returns `None` if neither amount has a placeholder.
    pub fn sizes(
        &self,
        command: &Command,
        inputs: &Inputs,
        defaults: &TaskDefaults,
    ) -> Result<Option<Box<Sizes>>, String> {
        let texts =
            [self.cpus.as_ref().and_then(Swept::text), self.memory.as_ref().and_then(Swept::text)];
        if texts == [None, None] {
            return Ok(None);
        }
        if inputs.count() > limits::SEND_EACH_TASKS {
            let limit = limits::SEND_EACH_TASKS;
            return Err(format!(
                "at most {limit} tasks may each have their own `cpus` or `memory`"
            ));
        }
        let mut sizes = Sizes { templates: Vec::new(), of_task: Vec::new() };
        let mut positions = BTreeMap::new();
        for input in (0..inputs.count()).map(|ordinal| inputs.get(ordinal)) {
            let filled =
                texts.map(|text| text.map(|it| placeholder::fill(it, &input, command.filling)));
            if !positions.contains_key(&filled) {
                if sizes.templates.len() == limits::GRAPH_SHAPES {
                    let limit = limits::GRAPH_SHAPES;
                    return Err(format!(
                        "the tasks ask for over {limit} different amounts; round them"
                    ));
                }
                let template = own_amounts(&filled)
                    .and_then(|own| defaults.template(Body::Command(command.clone()), &own));
                positions.insert(filled.clone(), sizes.templates.len() as u16);
                sizes
                    .templates
                    .push(template.map_err(|cause| format!("task {}: {cause}", input.index))?);
            }
            sizes.of_task.push(positions[&filled]);
        }
        Ok(Some(sizes.into()))
    }
}

fn own_amounts([cpus, memory]: &[Option<String>; 2]) -> Result<GraphTask, String> {
    Ok(GraphTask {
        cpus: parse("cpus", cpus)?,
        memory: parse("memory", memory)?,
        ..GraphTask::default()
    })
}

fn parse<T: FromStr<Err: Display>>(
    field: &str,
    text: &Option<String>,
) -> Result<Option<T>, String> {
    let Some(text) = text else { return Ok(None) };
    text.trim()
        .parse()
        .map(Some)
        .map_err(|cause| format!("`{field}` is `{text:.40}`: {cause:.200}"))
}
