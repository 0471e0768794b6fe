//! Workloads in CSV, with either Dunlin's own columns or those of the Azure Functions trace of
//! 2021.

use std::collections::{BTreeSet, HashMap};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use dunlin_protocol::{Deadline, Resources, limits};
use dunlin_table::{Cell, Table, key};

use crate::arrival::{Arrival, DeadlineSpec};
use crate::error::WorkloadError;
use crate::limits::{SECONDS_MAX, TASKS_MAX};

const COLUMNS: [&str; 12] = [
    "arrival",
    "duration",
    "cpus",
    "memory_mb",
    "gpus",
    "job",
    "kind",
    "priority",
    "deadline",
    "value",
    "sensitivity",
    "estimate",
];
/// The Azure trace gives the time at which each task ended, instead of its arrival.
const END: &str = "end_timestamp";
const AZURE_COLUMNS: [&str; 3] = [END, "app", "func"];

pub(crate) fn parse(text: &str) -> Result<Vec<Arrival>, WorkloadError> {
    let table = Table::read(text, known_columns())?.allowing_short_rows();
    let header: Vec<_> = table.names().map(standard_spelling).collect();
    check_names(&header)
        .map_err(|cause| WorkloadError::Line { line: table.header().line, cause })?;
    // A row takes at least four bytes, so a shorter file need not be counted.
    if text.len() > 4 * TASKS_MAX && table.clone().nth(TASKS_MAX).is_some() {
        return Err(WorkloadError::TooLarge);
    }

    // A job's number is the index of its first row.
    let mut job_numbers = HashMap::new();
    // Tasks of one kind share one copy of its name.
    let mut kinds = BTreeSet::<Arc<str>>::new();
    let mut tasks = Vec::new();
    for row in table {
        let dunlin_table::Row { line, cells, .. } = row?;
        let row = TaskRow { header: &header, cells: &cells };
        let mut task = row.arrival().map_err(|cause| WorkloadError::Line { line, cause })?;
        task.job = tasks.len() as u32;
        if let Some(job) = row.name("job") {
            task.job = *job_numbers.entry(job).or_insert(task.job);
        }
        if let Some(name) = row.kind() {
            let kind = kinds.get(&*name).cloned().unwrap_or_else(|| name.into());
            kinds.insert(Arc::clone(&kind));
            task.kind = Some(kind);
        }
        tasks.push(task);
    }
    Ok(tasks)
}

fn known_columns() -> impl Iterator<Item = &'static str> {
    COLUMNS.into_iter().chain(AZURE_COLUMNS)
}

/// A known column's name as this file spells it, or any other name in lower case.
fn standard_spelling(name: &str) -> String {
    match known_columns().find(|column| key(column) == key(name)) {
        Some(column) => column.to_owned(),
        None => name.to_lowercase(),
    }
}

/// Checks that the required columns are there, and that none is there twice. An unknown column is
/// ignored unless it looks like a misspelling, which would silently give every task the default.
fn check_names(header: &[String]) -> Result<(), String> {
    let has = |column: &str| header.iter().any(|name| name == column);
    if !(has("duration") && (has("arrival") || has(END))) {
        return Err("there is no header that names the columns `arrival` and `duration`; \
            other formats need a name that ends in .swf or .tr"
            .into());
    }
    for (index, name) in header.iter().enumerate() {
        if COLUMNS.contains(&name.as_str()) {
            if header[..index].contains(name) {
                return Err(format!("there are two columns named `{name}`"));
            }
        } else if let Some(column) =
            COLUMNS.iter().find(|column| strsim::jaro_winkler(name, column) > 0.9)
            && !has(column)
        {
            return Err(format!("`{name}` is not a column; did you mean `{column}`?"));
        }
    }
    Ok(())
}

/// One row, whose cells are read by the names of their columns.
struct TaskRow<'a> {
    header: &'a [String],
    cells: &'a [Cell<'a>],
}

impl TaskRow<'_> {
    /// The row's task, without its job and its kind, which depend on the other rows.
    fn arrival(&self) -> Result<Arrival, String> {
        let duration = self.required_time("duration")?;
        let at = if self.header.iter().any(|name| name == "arrival") {
            self.required_time("arrival")?
        } else if self.text("func").is_none() {
            return Err("`func` is empty".into());
        } else {
            // The offset keeps the time from being negative. It is lost again when all arrivals are
            // shifted to count from the first.
            self.required_time(END)? + Duration::from_secs_f64(SECONDS_MAX) - duration
        };
        let memory = self.amount("memory_mb", 0.0, 1e12)?.unwrap_or(0.0) * f64::from(1 << 20);
        let cpus = self.amount("cpus", 0.001, limits::CPUS)?.unwrap_or(1.0);
        let gpus = self.amount("gpus", 0.0, 1e6)?.unwrap_or(0.0).ceil();
        Ok(Arrival {
            needs: Resources::new(cpus, memory as u64).with("gpus", gpus as u64),
            priority: self.amount("priority", -1e9, 1e9)?.unwrap_or(0.0) as i32,
            deadline_spec: self.deadline_spec()?.map(Arc::new),
            ..Arrival::new(at, duration, 0)
        })
    }

    fn required_time(&self, column: &str) -> Result<Duration, String> {
        match self.amount(column, 0.0, SECONDS_MAX)? {
            Some(seconds) => Ok(Duration::from_secs_f64(seconds)),
            None => Err(format!("`{column}` is empty")),
        }
    }

    fn deadline_spec(&self) -> Result<Option<DeadlineSpec>, String> {
        let Some(allowed) = self.amount("deadline", 1e-6, SECONDS_MAX)? else { return Ok(None) };
        let sensitivity =
            self.text("sensitivity").map(|text| text.to_lowercase().parse()).transpose()?;
        let deadline = Deadline {
            allowed: Duration::from_secs_f64(allowed),
            value: self.amount("value", 0.0, 1e18)?,
            sensitivity: sensitivity.unwrap_or_default(),
            drop_late: false,
        };
        let estimate = self.amount("estimate", 0.0, SECONDS_MAX)?.map(Duration::from_secs_f64);
        Ok(Some(DeadlineSpec { deadline, estimate }))
    }

    fn kind(&self) -> Option<String> {
        if let Some(kind) = self.name("kind") {
            return Some(kind);
        }
        // In the Azure trace a function's id is unique only within its application.
        let function = self.name("func")?;
        Some(match self.name("app") {
            Some(app) => format!("{app}/{function}"),
            None => function,
        })
    }

    /// A cell's text for comparing with other rows. Every kind of white space becomes a plain
    /// space.
    fn name(&self, column: &str) -> Option<String> {
        Some(self.text(column)?.replace(char::is_whitespace, " "))
    }

    /// A cell's trimmed text, or `None` if the cell is blank or missing.
    fn text(&self, column: &str) -> Option<&str> {
        let cell = self.cells.get(self.header.iter().position(|name| name == column)?)?;
        Some(cell.text.trim()).filter(|text| !text.is_empty())
    }

    fn amount(&self, column: &str, least: f64, most: f64) -> Result<Option<f64>, String> {
        let parse = |text| match f64::from_str(text) {
            Ok(value) if (least..=most).contains(&value) => Ok(value),
            Ok(_) => Err(format!("`{column}` is {text}; it must be from {least} to {most}")),
            Err(_) => Err(format!(
                "`{column}` is `{text}`; write a plain number with a decimal point, like 1234.5"
            )),
        };
        self.text(column).map(parse).transpose()
    }
}

#[cfg(test)]
mod tests {
    use crate::Workload;

    const CLEAN: &str = "arrival,duration,cpus,job,kind\n0,0.5,2,a,x\n0.25,1,,b,y\n1,2,1,a,x\n";

    fn error(file: &str) -> String {
        Workload::parse("w.csv", file.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn defaults_fill_what_is_left_out() {
        let workload = Workload::parse("w.csv", CLEAN.as_bytes()).unwrap();
        let tasks: Vec<_> =
            workload.tasks().iter().map(|task| (task.needs.cpus(), task.job)).collect();
        assert_eq!(tasks, [(2.0, 0), (1.0, 1), (1.0, 0)]);
    }

    #[test]
    fn a_file_from_a_spreadsheet_reads_like_a_clean_one() {
        let saved = "\u{feff}My trace;;;;\r\n\r\nArrival; Duration;CPUs;Job;Kind;Note\r\n0;0.5;2;a;\"x\";\r\n;;;;\r\n0.25;1;;b;y\r\n1;2;1;a;x;\"a;b\"";
        assert_eq!(
            Workload::parse("w.csv", saved.as_bytes()),
            Workload::parse("w.csv", CLEAN.as_bytes())
        );
    }

    #[test]
    fn an_azure_invocation_arrives_its_duration_before_its_end_and_is_of_its_apps_function() {
        let workload =
            Workload::parse("a.csv", b"app,func,end_timestamp,duration\na,f,5,1\nb,f,6,8\n")
                .unwrap();
        let tasks: Vec<_> =
            workload.tasks().iter().map(|task| (task.at.as_secs(), task.kind.as_deref())).collect();
        assert_eq!(tasks, [(0, Some("b/f")), (6, Some("a/f"))]);
    }

    #[test]
    fn a_job_with_a_deadline_is_submitted_whole_and_scored() {
        let file =
            "arrival,duration,job,deadline,value,sensitivity\n0,1,a,2,8,Soft\n0,1,b,,,\n1,1,a,,,\n";
        let workload = Workload::parse("w.csv", file.as_bytes()).unwrap();
        let jobs: Vec<_> = workload.submissions().map(|job| job.tasks).collect();
        assert_eq!(jobs, [vec![0, 2], vec![1]]);
        let [wait, ran] = [500, 1000].map(std::time::Duration::from_millis);
        let served = [Some(crate::Served { wait, ran }); 3];
        let outcomes = crate::DeadlineOutcome::by_job(workload.tasks(), &served);
        let totals = crate::DeadlineTotals::of(outcomes.into_values()).unwrap();
        assert_eq!((totals.jobs, totals.met, totals.value_kept), (1, 0, 6.0));
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        assert!(
            error("arrival,duration\r\n\r\n0,1\r\n\r\n1,soon\r\n")
                .starts_with("line 5: `duration` is `soon`")
        );
        assert!(error("arrival;duration\n0,5;1\n").contains("decimal point"));
        assert!(error("arrival,duration\n0,5,1,5\n").contains("more values"));
        assert!(error("arrival,duration\n0,-1\n").contains("from 0"));
        assert!(error("arrival,duration,cpu\n0,1,4\n").contains("did you mean `cpus`"));
        assert!(error("arrival,duration\n#0,1\n").contains("may be a comment"));
        assert!(error("0,1\n").contains("no header"));
        assert_eq!(error("arrival,duration\n"), "it has no tasks");
    }
}
