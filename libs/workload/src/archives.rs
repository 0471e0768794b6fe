//! The trace formats of the Parallel Workloads Archive, and of the Hawk and Eagle simulators. Both
//! have one job on each line, as numbers separated by spaces.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use crate::arrival::Arrival;
use crate::error::WorkloadError;
use crate::limits::{SECONDS_MAX, TASKS_MAX};

/// The most numbers that a valid line could have. A Hawk line has three, and then one for each
/// task.
const FIELDS_MAX: usize = 3 + TASKS_MAX;

/// The job on one line of a trace. Times are in seconds.
struct TraceJob {
    at: f64,
    durations: Vec<f64>,
    /// How many tasks have each of those durations.
    copies: usize,
    kind: Option<Arc<str>>,
}

/// Reads the Standard Workload Format.
///
/// A job on n processors becomes n tasks of one CPU, since a task must fit on one node. Jobs that
/// never ran, which have a duration of -1, are left out. So are lines with a status of 2 to 4,
/// because each is one part of a checkpointed job that also has a line for the whole.
pub(crate) fn parse_swf(text: &str) -> Result<Vec<Arrival>, WorkloadError> {
    parse(text, |fields| {
        if fields.len() != 18 {
            let count = fields.len();
            return Err(format!("it has {count} fields, and the Standard Workload Format has 18"));
        }
        // The format's definition numbers the fields from 1.
        let field = |number: usize| fields[number - 1];
        let at = field(2);
        let duration = field(4);
        let allocated_processors = field(5);
        let requested_processors = field(8);
        let status = field(11);
        let program = field(14);

        let processors =
            if allocated_processors > 0.0 { allocated_processors } else { requested_processors };
        let kind = (program >= 0.0).then(|| program.to_string().into());
        let is_part = (2.0..=4.0).contains(&status);
        let durations = if duration == -1.0 || is_part { Vec::new() } else { vec![duration] };
        Ok(TraceJob { at, durations, copies: processors as usize, kind })
    })
}

/// Reads Hawk's format, in which a line has the job's arrival, its number of tasks, their mean
/// duration, and then the duration of each.
pub(crate) fn parse_hawk(text: &str) -> Result<Vec<Arrival>, WorkloadError> {
    parse(text, |fields| match fields {
        [at, count, _, durations @ ..] if durations.len() as f64 == *count => {
            Ok(TraceJob { at: *at, durations: durations.to_vec(), copies: 1, kind: None })
        }
        [_, count, _, durations @ ..] => {
            Err(format!("it states {count} tasks and lists {}", durations.len()))
        }
        _ => Err("it needs an arrival, a task count and a mean duration".into()),
    })
}

/// Reads a trace in which `job_of` turns the numbers on a line into a job.
fn parse(
    text: &str,
    job_of: impl Fn(&[f64]) -> Result<TraceJob, String>,
) -> Result<Vec<Arrival>, WorkloadError> {
    let read_job = |line: u64, text: &str| {
        if text.split_whitespace().nth(FIELDS_MAX).is_some() {
            return Err(WorkloadError::TooLarge);
        }
        let job = numbers(text).and_then(|fields| job_of(&fields));
        job.map_err(|cause| WorkloadError::Line { line, cause })
    };

    // One short line can stand for a vast number of tasks, so they are counted before any is made.
    let mut count: usize = 0;
    for (line, text) in job_lines(text) {
        let job = read_job(line, text)?;
        count = count.saturating_add(job.durations.len().saturating_mul(job.copies));
        if count > TASKS_MAX {
            return Err(WorkloadError::TooLarge);
        }
    }

    let mut tasks = Vec::with_capacity(count);
    for (line, text) in job_lines(text) {
        let TraceJob { at, durations, copies, kind } = read_job(line, text)?;
        let time = |value| seconds(value).map_err(|cause| WorkloadError::Line { line, cause });
        // If the trace names no program, the tasks of one job are taken to be of one kind.
        let kind = kind.unwrap_or_else(|| format!("job-{line}").into());
        for duration in durations {
            let task = Arrival::new(time(at)?, time(duration)?, line as u32);
            tasks.extend(iter::repeat_n(Arrival { kind: Some(Arc::clone(&kind)), ..task }, copies));
        }
    }
    Ok(tasks)
}

/// The lines that are neither blank nor comments, each with its number.
fn job_lines(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
    (1..).zip(lines).filter(|(_, text)| !text.is_empty() && !text.starts_with([';', '#']))
}

fn numbers(line: &str) -> Result<Vec<f64>, String> {
    let number = |field: &str| field.parse().map_err(|_| format!("`{field:.40}` is not a number"));
    line.split_whitespace().map(number).collect()
}

fn seconds(value: f64) -> Result<Duration, String> {
    if !(0.0..=SECONDS_MAX).contains(&value) {
        return Err(format!("{value} is not a time in seconds"));
    }
    Ok(Duration::from_secs_f64(value))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use crate::Workload;

    const SWF: &str = "; A comment\r\n\
        1 10 -1 30  2 -1 -1 -1 -1 -1 -1 1 1  7 -1 -1 -1 -1\r\n\
        2 12 -1 -1  4 -1 -1 -1 -1 -1  5 1 1 -1 -1 -1 -1 -1\r\n\
        3 15 -1  0 -1 -1 -1  1 -1 -1 -1 1 1 -1 -1 -1 -1 -1\r\n";

    /// Each task's arrival, duration and job.
    fn read(name: &str, file: &[u8]) -> Result<Vec<(u64, u64, u32)>, String> {
        let workload = Workload::parse(name, file).map_err(|error| error.to_string())?;
        Ok(workload
            .tasks()
            .iter()
            .map(|task| (task.at.as_secs(), task.duration.as_secs(), task.job))
            .collect())
    }

    #[test]
    fn a_parallel_job_becomes_a_task_for_each_processor() {
        assert_eq!(read("log.swf", SWF.as_bytes()).unwrap(), [(0, 30, 2), (0, 30, 2), (5, 0, 4)]);
    }

    #[test]
    fn the_parts_of_a_checkpointed_job_are_not_counted_beside_the_whole() {
        let line =
            |status, time| format!("1 10 0 {time} 1 -1 -1 1 -1 -1 {status} 1 1 7 -1 -1 -1 -1\n");
        let file =
            [line(1, 30), line(2, 20), line(3, 10), line(0, 9), line(2, 5), line(4, 4)].concat();
        assert_eq!(read("log.swf", file.as_bytes()).unwrap(), [(0, 30, 1), (0, 9, 4)]);
    }

    #[test]
    fn a_compressed_file_reads_like_the_plain_one_unless_it_is_cut() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(SWF.as_bytes()).unwrap();
        let file = encoder.finish().unwrap();
        assert_eq!(read("LOG.SWF.GZ", &file), read("log.swf", SWF.as_bytes()));
        assert!(read("log.swf.gz", &file[..file.len() - 9]).unwrap_err().contains("gzip"));
    }

    #[test]
    fn a_hawk_line_is_a_job_with_its_durations() {
        assert_eq!(
            read("g.tr", b"5.0 2 3.5 3 4\n\n6 1 9 9\n").unwrap(),
            [(0, 3, 1), (0, 4, 1), (1, 9, 3)]
        );
    }

    #[test]
    fn a_bad_line_is_named() {
        assert_eq!(
            read("g.tr", b"5 1 3 3\n6 3 1 1 1\n").unwrap_err(),
            "line 2: it states 3 tasks and lists 2"
        );
        assert_eq!(read("g.tr", b"5 1 3 x\n").unwrap_err(), "line 1: `x` is not a number");
        assert!(read("l.swf", b";\n1 2 3\n").unwrap_err().starts_with("line 2: it has 3 fields"));
        assert!(
            read("l.swf", b"1 0 0 1 1e18 0 0 0 0 0 0 0 0 0 0 0 0 0")
                .unwrap_err()
                .contains("use a part")
        );
    }
}
