//! CSV with a header: Dunlin's own columns, or those of the Azure Functions trace of 2021.

use std::collections::{BTreeSet, HashMap};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use csv::{ReaderBuilder, StringRecord, Trim};
use dunlin_protocol::{Deadline, Resources, limits};

use crate::{Arrival, Stake, WorkloadError};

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
/// What the Azure trace has in place of `arrival`.
const END: &str = "end_timestamp";
/// The latest time that a file may name: generous to Unix times, and far from any overflow.
pub(crate) const SECONDS_MAX: f64 = 1e10;

pub(crate) fn parse(text: &str) -> Result<Vec<Arrival>, WorkloadError> {
    let (header, rows) = find_header(text)?;
    let (mut jobs, mut kinds) = (HashMap::new(), BTreeSet::<Arc<str>>::new());
    let mut tasks = Vec::new();
    for (line, fields) in rows {
        let row = Row { header: &header, fields: &fields };
        let mut task = row.arrival().map_err(|cause| WorkloadError::Line { line, cause })?;
        task.job = tasks.len() as u32;
        if let Some(job) = row.text("job") {
            task.job = *jobs.entry(job.to_owned()).or_insert(task.job);
        }
        task.kind = row
            .text("kind")
            .or_else(|| row.text("func"))
            .map(|kind| kinds.get(kind).cloned().unwrap_or_else(|| kind.into()));
        kinds.extend(task.kind.clone());
        tasks.push(task);
    }
    Ok(tasks)
}

/// The column names and the rows below them. Spreadsheets differ in their separator, and people
/// put titles above a table, so the header is the first row that names both required columns.
fn find_header(
    text: &str,
) -> Result<(Vec<String>, impl Iterator<Item = (u64, StringRecord)>), WorkloadError> {
    for separator in *b",;\t" {
        let mut rows = rows(text, separator);
        let names = |fields: StringRecord| fields.iter().map(str::to_lowercase).collect::<Vec<_>>();
        let is_header = |(_, names): &(u64, Vec<String>)| {
            let has = |column: &str| names.iter().any(|name| name == column);
            has("duration") && (has("arrival") || has(END))
        };
        let found =
            rows.by_ref().take(20).map(|(line, fields)| (line, names(fields))).find(is_header);
        if let Some((line, header)) = found {
            check_names(&header).map_err(|cause| WorkloadError::Line { line, cause })?;
            return Ok((header, rows));
        }
    }
    let cause = "there is no header that names the columns `arrival` and `duration`; \
        other formats need a name that ends in .swf or .tr"
        .into();
    Err(WorkloadError::Line { line: 1, cause })
}

/// Those that are not blank, each with its line's number.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut format = ReaderBuilder::new();
    format.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator);
    // Reading text from memory, with rows of any length allowed, cannot fail.
    let records = format.from_reader(text.as_bytes()).into_records().flatten();
    let (mut line, mut counted) = (1, 0);
    records.filter(|fields| fields.iter().any(|field| !field.is_empty())).map(move |fields| {
        // The reader's own position is that of any line breaks before the row.
        let before = fields.position().map_or(counted, |position| position.byte() as usize);
        let start = text.len() - text[before..].trim_start_matches(['\r', '\n']).len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        (line, fields)
    })
}

/// Other columns are ignored, but a misspelt one would silently give every task the default.
fn check_names(header: &[String]) -> Result<(), String> {
    for (place, name) in header.iter().enumerate() {
        if COLUMNS.contains(&name.as_str()) {
            if header[..place].contains(name) {
                return Err(format!("there are two columns named `{name}`"));
            }
        } else if let Some(column) =
            COLUMNS.iter().find(|column| strsim::jaro_winkler(name, column) > 0.9)
            && !header.iter().any(|other| other == column)
        {
            return Err(format!("`{name}` is not a column; did you mean `{column}`?"));
        }
    }
    Ok(())
}

struct Row<'a> {
    header: &'a [String],
    fields: &'a StringRecord,
}

impl Row<'_> {
    fn arrival(&self) -> Result<Arrival, String> {
        if self.fields.iter().skip(self.header.len()).any(|field| !field.is_empty()) {
            return Err(format!(
                "it has more values than the header's {} columns",
                self.header.len()
            ));
        }
        let seconds = |column| {
            let value = self
                .amount(column, 0.0, SECONDS_MAX)?
                .ok_or_else(|| format!("`{column}` is empty"))?;
            Ok::<_, String>(Duration::from_secs_f64(value))
        };
        let duration = seconds("duration")?;
        let at = match self.header.iter().any(|name| name == "arrival") {
            true => seconds("arrival")?,
            false if self.text("func").is_none() => return Err("`func` is empty".into()),
            // Arrivals count from the first, so this offset only keeps them from being negative.
            false => seconds(END)? + Duration::from_secs_f64(SECONDS_MAX) - duration,
        };
        let memory = self.amount("memory_mb", 0.0, 1e12)?.unwrap_or(0.0) * f64::from(1 << 20);
        let needs =
            Resources::new(self.amount("cpus", 0.001, limits::CPUS)?.unwrap_or(1.0), memory as u64);
        Ok(Arrival {
            at,
            duration,
            needs: needs.with("gpus", self.amount("gpus", 0.0, 1e6)?.unwrap_or(0.0).ceil() as u64),
            job: 0,
            kind: None,
            priority: self.amount("priority", -1e9, 1e9)?.unwrap_or(0.0) as i32,
            stake: self.stake()?.map(Arc::new),
        })
    }

    fn stake(&self) -> Result<Option<Stake>, String> {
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
        Ok(Some(Stake { deadline, estimate }))
    }

    fn text(&self, column: &str) -> Option<&str> {
        self.fields
            .get(self.header.iter().position(|name| name == column)?)
            .filter(|text| !text.is_empty())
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
    fn an_azure_invocation_arrives_its_duration_before_its_end() {
        let workload =
            Workload::parse("a.csv", b"app,func,end_timestamp,duration\na,f,5,1\na,g,6,8\n")
                .unwrap();
        let tasks: Vec<_> =
            workload.tasks().iter().map(|task| (task.at.as_secs(), task.kind.as_deref())).collect();
        assert_eq!(tasks, [(0, Some("g")), (6, Some("f"))]);
    }

    #[test]
    fn a_job_with_a_deadline_is_submitted_whole_and_scored() {
        let file =
            "arrival,duration,job,deadline,value,sensitivity\n0,1,a,2,8,Soft\n0,1,b,,,\n1,1,a,,,\n";
        let workload = Workload::parse("w.csv", file.as_bytes()).unwrap();
        let jobs: Vec<_> = workload.submissions().map(|job| job.tasks).collect();
        assert_eq!(jobs, [vec![0, 2], vec![1]]);
        let waits = [Some(std::time::Duration::from_millis(500)); 3];
        let takings =
            crate::Summary::new(workload.tasks(), &waits, Default::default()).deadlines.unwrap();
        assert_eq!((takings.jobs, takings.met, takings.value_kept), (1, 0, 6.0));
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
        assert!(error("0,1\n").contains("no header"));
        assert_eq!(error("arrival,duration\n"), "it has no tasks");
    }
}
