//! Reading a workflow in WfFormat 1.5, the JSON format of the WfCommons project.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use dunlin_protocol::units::Size;
use dunlin_protocol::{Resources, limits};
use serde::Deserialize;

use crate::arrival::Arrival;
use crate::workflow::{InputFile, Step};

/// The limits on all of a workflow's files together, and on the run time of one task.
const FILE_BYTES_MAX: u64 = 16 << 40;
const RUN_TIME_MAX: Duration = Duration::from_hours(30 * 24);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a WfFormat object")]
struct Header {
    schema_version: String,
}

#[derive(Deserialize)]
struct Instance {
    workflow: Sections,
}

#[derive(Deserialize)]
struct Sections {
    specification: Specification,
    execution: Execution,
}

#[derive(Deserialize)]
struct Specification {
    tasks: Vec<Task>,
    #[serde(default)]
    files: Vec<File>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    id: String,
    name: String,
    parents: Vec<String>,
    #[serde(default)]
    children: Vec<String>,
    #[serde(default)]
    input_files: BTreeSet<String>,
    #[serde(default)]
    output_files: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    id: String,
    /// Some programs write a whole number with a point.
    size_in_bytes: f64,
}

#[derive(Deserialize)]
struct Execution {
    tasks: Vec<Run>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    id: String,
    runtime_in_seconds: f64,
    core_count: Option<f64>,
    command: Option<Command>,
}

#[derive(Deserialize)]
struct Command {
    program: Option<String>,
}

/// The lists of a file, by id.
struct Index<'a> {
    tasks: BTreeMap<&'a str, usize>,
    runs: BTreeMap<&'a str, usize>,
    files: BTreeMap<&'a str, usize>,
    /// For each file that the workflow makes, the task that makes it.
    makers: BTreeMap<&'a str, usize>,
    sections: &'a Sections,
}

/// Returns the tasks in an order in which each comes after those that it waits for.
pub(crate) fn parse(text: &str) -> Result<Vec<(Arrival, Step)>, String> {
    let malformed = |error| format!("it is not a workflow in WfFormat 1.5: {error}");
    let Header { schema_version } = serde_json::from_str(text).map_err(malformed)?;
    if schema_version != "1.5" {
        return Err(format!(
            "it is in WfFormat {schema_version}, and only 1.5 is read; convert it with the \
             WfCommons project's tools"
        ));
    }
    let Instance { workflow } = serde_json::from_str(text).map_err(malformed)?;
    let index = Index::of(&workflow)?;
    let tasks = &workflow.specification.tasks;
    let parents = index.parents()?;
    let order = sort(&parents).map_err(|stuck| {
        format!(
            "the task `{}` can never run, as tasks wait for each other in a cycle",
            tasks[stuck].id
        )
    })?;
    let mut places = vec![0; order.len()];
    for (place, task) in order.iter().enumerate() {
        places[*task] = place;
    }
    let read = |task: usize| {
        let parents = parents[task].iter().map(|parent| places[*parent]).collect();
        Ok((index.arrival(&tasks[task])?, index.step(&tasks[task], parents)?))
    };
    order.into_iter().map(read).collect()
}

impl<'a> Index<'a> {
    fn of(sections: &'a Sections) -> Result<Self, String> {
        let Specification { tasks, files } = &sections.specification;
        if tasks.len() > limits::GRAPH_TASKS {
            return Err(format!(
                "it has over {} tasks; use a smaller workflow",
                limits::GRAPH_TASKS
            ));
        }
        if let Some(file) = files.iter().find(|file| file.size_in_bytes < 0.0) {
            return Err(format!("the file `{}` has a size below 0", file.id));
        }
        if files.iter().map(|file| file.size_in_bytes).sum::<f64>() > FILE_BYTES_MAX as f64 {
            let limit = Size(FILE_BYTES_MAX);
            return Err(format!("its files exceed {limit} in all; use a smaller workflow"));
        }
        let outputs = tasks
            .iter()
            .enumerate()
            .flat_map(|(number, task)| task.output_files.iter().map(move |file| (number, file)));
        Ok(Self {
            tasks: by_id(tasks.iter().map(|it| &it.id).enumerate(), "two tasks have the id")?,
            runs: by_id(
                sections.execution.tasks.iter().map(|it| &it.id).enumerate(),
                "two entries under `execution` have the id",
            )?,
            files: by_id(files.iter().map(|it| &it.id).enumerate(), "two files have the id")?,
            makers: by_id(outputs, "two tasks write the file")?,
            sections,
        })
    }

    /// A task waits for its parents, for the tasks that call it a child, and for its files' makers.
    fn parents(&self) -> Result<Vec<BTreeSet<usize>>, String> {
        let tasks = &self.sections.specification.tasks;
        let mut parents = vec![BTreeSet::new(); tasks.len()];
        for (number, task) in tasks.iter().enumerate() {
            let find = |id: &String| {
                self.tasks.get(id.as_str()).copied().ok_or_else(|| {
                    format!("the task `{}` names the task `{id}`, which is not listed", task.id)
                })
            };
            for parent in &task.parents {
                parents[number].insert(find(parent)?);
            }
            for child in &task.children {
                parents[find(child)?].insert(number);
            }
            let makers = task.input_files.iter().filter_map(|file| self.makers.get(file.as_str()));
            parents[number].extend(makers.filter(|maker| **maker != number));
        }
        Ok(parents)
    }

    fn arrival(&self, task: &Task) -> Result<Arrival, String> {
        let refuse = |trouble: &str| format!("the task `{}` {trouble}", task.id);
        let run = self.runs.get(task.id.as_str()).map(|run| &self.sections.execution.tasks[*run]);
        let run = run.ok_or_else(|| refuse("has no run time under `execution`"))?;
        let duration = Duration::try_from_secs_f64(run.runtime_in_seconds).ok();
        let duration = duration.filter(|duration| *duration <= RUN_TIME_MAX);
        let duration = duration.ok_or_else(|| refuse("must run for between 0 and 30 days"))?;
        let cpus =
            Some(run.core_count.unwrap_or(1.0)).filter(|it| (0.001..=limits::CPUS).contains(it));
        let cpus = cpus.ok_or_else(|| refuse("must have a `coreCount` from 0.001 to 65536"))?;

        // Some systems give each task a name of its own, and others give a whole script as its program.
        let program = run.command.as_ref().and_then(|command| command.program.as_ref());
        let is_word = |text: &&String| {
            (1..=limits::NAME_BYTES).contains(&text.len())
                && text.chars().all(|it| it.is_ascii_graphic())
        };
        let kind = program.into_iter().chain([&task.name]).find(is_word);
        Ok(Arrival {
            needs: Resources::new(cpus, 0),
            kind: kind.map(|kind| kind.as_str().into()),
            ..Arrival::new(Duration::ZERO, duration, 0)
        })
    }

    fn step(&self, task: &Task, parents: Vec<usize>) -> Result<Step, String> {
        let find = |id: &String| {
            let number = *self.files.get(id.as_str()).ok_or_else(|| {
                format!("the task `{}` names the file `{id}`, which is not under `files`", task.id)
            })?;
            let bytes = self.sections.specification.files[number].size_in_bytes as u64;
            Ok::<_, String>(InputFile { number, bytes })
        };
        let inputs = task.input_files.iter().filter(|id| !self.makers.contains_key(id.as_str()));
        let outputs = task.output_files.iter().map(|id| find(id).map(|file| file.bytes));
        Ok(Step {
            parents,
            inputs: inputs.map(find).collect::<Result<_, _>>()?,
            output_bytes: outputs.sum::<Result<_, _>>()?,
        })
    }
}

/// `clash` begins the error for an id that comes twice.
fn by_id<'a>(
    entries: impl Iterator<Item = (usize, &'a String)>,
    clash: &str,
) -> Result<BTreeMap<&'a str, usize>, String> {
    let mut map = BTreeMap::new();
    for (number, id) in entries {
        if map.insert(id.as_str(), number).is_some() {
            return Err(format!("{clash} `{id}`"));
        }
    }
    Ok(map)
}

/// Puts each task after its parents, and otherwise keeps their order. The error is a task that a
/// cycle holds up.
fn sort(parents: &[BTreeSet<usize>]) -> Result<Vec<usize>, usize> {
    let mut children = vec![Vec::new(); parents.len()];
    for (child, parents) in parents.iter().enumerate() {
        parents.iter().for_each(|parent| children[*parent].push(child));
    }
    let mut unmet: Vec<_> = parents.iter().map(BTreeSet::len).collect();
    let mut ready: BinaryHeap<_> =
        (0..unmet.len()).filter(|it| unmet[*it] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(parents.len());
    while let Some(Reverse(task)) = ready.pop() {
        order.push(task);
        for &child in &children[task] {
            unmet[child] -= 1;
            if unmet[child] == 0 {
                ready.push(Reverse(child));
            }
        }
    }
    unmet.iter().position(|count| *count > 0).map_or(Ok(order), Err)
}

#[cfg(test)]
mod tests {
    use crate::Workload;

    const DIAMOND: &str = include_str!("../../../tests/workflows/diamond.json");

    #[test]
    fn tasks_follow_their_parents_and_the_makers_of_their_files() {
        let workload = Workload::parse("w.JSON", DIAMOND.as_bytes()).unwrap();
        let steps = workload.workflow().unwrap().steps();
        let kinds: Vec<_> = workload.tasks().iter().flat_map(|task| task.kind.as_deref()).collect();
        assert_eq!(kinds, ["split", "filter", "filter", "merge"]);
        let parents: Vec<_> = steps.iter().map(|step| &step.parents[..]).collect();
        assert_eq!(parents, [&[][..], &[0], &[0], &[1, 2]]);
        assert_eq!((steps[0].inputs[0].bytes, steps[0].output_bytes), (5_000_000, 4_000_000));
    }

    #[test]
    fn a_bad_workflow_is_refused_with_the_cause() {
        for (good, bad, cause) in [
            (r#""1.5""#, r#""1.4""#, "only 1.5"),
            (r#""execution""#, r#""other""#, "missing field `execution`"),
            (r#""parents": []"#, r#""parents": ["merge"]"#, "cycle"),
            (r#""parents": []"#, r#""parents": ["nobody"]"#, "`nobody`, which is not listed"),
            (r#"{"id": "raw""#, r#"{"id": "cooked""#, "`raw`, which is not under `files`"),
            (r#""outputFiles": ["d"]"#, r#""outputFiles": ["c"]"#, "two tasks write the file `c`"),
            ("0.25", "-1", "between 0 and 30 days"),
            ("5000000", "99000000000000", "exceed"),
        ] {
            let error =
                Workload::parse("w.json", DIAMOND.replace(good, bad).as_bytes()).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
