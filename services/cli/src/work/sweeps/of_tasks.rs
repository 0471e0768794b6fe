//! Reads the files of lines or rows that the tasks of a graph name.

use std::collections::BTreeMap;
use std::path::Path;

use dunlin_protocol::api::{GraphTask, too_many_in_graph};
use dunlin_protocol::limits;
use toml::Table;

use super::SweepOptions;
use crate::failure::Failure;

/// The keys of a job or a task whose values may be names of files.
const KEYS: [&str; 3] = ["each_line", "each_row", "each_json"];

/// A file that several tasks name is read once, so that they have the same sweep.
#[derive(Debug, Default, PartialEq)]
pub struct TaskSweeps {
    /// For the files under each of the keys, the places of the tasks that name them.
    places: BTreeMap<[Option<String>; 3], Vec<usize>>,
}

impl SweepOptions {
    /// Takes the names of files out of a job file's table. A list stays, and is decoded with the rest.
    pub fn take_from(table: &mut Table, folder: &Path) -> Self {
        let commands =
            table.get("commands").and_then(|it| it.as_str()).map(|name| folder.join(name));
        table.retain(|key, _| key != "commands" || commands.is_none());
        Self { commands, ..Self::of_names(take_names(table), folder) }
    }

    fn of_names(names: [Option<String>; 3], folder: &Path) -> Self {
        let [each_line, each_row, each_json] = names.map(|name| name.map(|name| folder.join(name)));
        Self { each_line, each_row, each_json, ..Self::default() }
    }
}

impl TaskSweeps {
    /// Like [`SweepOptions::take_from`], for the task at this place in the graph.
    pub fn take_from(&mut self, task: &mut Table, place: usize) {
        let names = take_names(task);
        if names.iter().any(Option::is_some) {
            self.places.entry(names).or_default().push(place);
        }
    }

    pub fn read(self, tasks: &mut [GraphTask], folder: &Path) -> Result<(), Failure> {
        for (names, places) in self.places {
            let files = SweepOptions::of_names(names, folder);
            let columns = places.iter().map(|place| &tasks[*place]).flat_map(|task| {
                task.placeholders().into_iter().filter(|name| !task.param.contains_key(*name))
            });
            let (rows, lines) = (files.read_rows(&columns.collect())?, files.read_lines()?);
            let count = rows.as_ref().map_or(0, Vec::len).max(lines.as_ref().map_or(0, Vec::len));
            if count * places.len() > limits::GRAPH_TASKS {
                return Err(Failure::Usage(too_many_in_graph()));
            }
            for place in places {
                let task = &mut tasks[place];
                task.each_row = rows.clone().or(task.each_row.take());
                task.each_line = lines.clone().or(task.each_line.take());
            }
        }
        Ok(())
    }
}

fn take_names(table: &mut Table) -> [Option<String>; 3] {
    KEYS.map(|key| {
        let name = table.get(key)?.as_str()?.to_owned();
        table.remove(key);
        Some(name)
    })
}
