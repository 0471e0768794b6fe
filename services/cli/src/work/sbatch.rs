//! Reads the `#SBATCH` lines of a script that was written for Slurm.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use dunlin_protocol::api::Submit;
use dunlin_protocol::units::{Size, Span, Swept};

use crate::failure::Failure;
use crate::print::printable;

/// How much of a script is looked at.
const HEAD_BYTES: u64 = 64 << 10;
const SHORT_NAMES: [(char, &str); 12] = [
    ('a', "array"),
    ('A', "account"),
    ('c', "cpus-per-task"),
    ('e', "error"),
    ('G', "gpus"),
    ('J', "job-name"),
    ('n', "ntasks"),
    ('N', "nodes"),
    ('o', "output"),
    ('p', "partition"),
    ('q', "qos"),
    ('t', "time"),
];
/// These mean something only to Slurm.
const IGNORED: [&str; 8] =
    ["account", "comment", "mail-type", "mail-user", "partition", "qos", "requeue", "reservation"];

/// The variables of Slurm's that Dunlin sets.
const VARIABLES: [&str; 4] =
    ["SLURM_CPUS_PER_TASK", "SLURM_ARRAY_TASK_ID", "SLURM_JOB_NAME", "SLURM_SUBMIT_DIR"];
const JOB_IDS: [&str; 3] = ["SLURM_JOB_ID", "SLURM_JOBID", "SLURM_ARRAY_JOB_ID"];

/// What the lines of one script ask for.
#[derive(Default)]
struct Directives {
    job: Submit,
    memory_per_cpu: Option<Size>,
    ignored: Vec<String>,
}

/// A script that has `#SBATCH` lines, or reads Slurm's variables.
pub struct Script {
    reads_job_id: bool,
}

/// Gives the request what its script's lines ask for, unless it has that already. Returns the script if
/// it was written for Slurm. `has_inputs` says that a sweep is given elsewhere.
pub fn apply(
    request: &mut Submit,
    folder: &Path,
    has_inputs: bool,
) -> Result<Option<Script>, Failure> {
    let Some(path) = find_script(&request.command, folder) else { return Ok(None) };
    let mut head = Vec::new();
    // Whatever keeps the script from being read here is for its node to report.
    let _ = File::open(&path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    let text = String::from_utf8_lossy(&head);
    let variables = variables_read(&text);
    let parsed = Directives::parse(&text).map_err(|cause| Failure::unusable(&path, cause))?;
    if parsed.is_none() && variables.is_empty() {
        return Ok(None);
    }
    let Directives { job, ignored, .. } = parsed.unwrap_or_default();
    let note =
        |text: String| eprintln!("note: {}", printable(&format!("{}: {text}", path.display())));
    if !ignored.is_empty() {
        note(format!("Dunlin has no use for #SBATCH --{}", ignored.join(", --")));
    }
    let is_set = |name: &&str| VARIABLES.contains(name) || JOB_IDS.contains(name);
    for name in variables.iter().copied().filter(|name| !is_set(name)) {
        note(format!("Dunlin does not set {name}; give it with --env if the script needs it"));
    }
    if !has_inputs && !request.has_sweep() {
        request.array = job.array;
    }
    let is_sweep = has_inputs || request.has_sweep();
    let name = job.name.as_deref().unwrap_or("job");
    let convert = |path: Option<String>| {
        path.map(|path| with_placeholders(&path, name, is_sweep)).transpose()
    };
    let unusable = |cause| Failure::unusable(&path, cause);
    let (stdout, stderr) =
        (convert(job.stdout).map_err(unusable)?, convert(job.stderr).map_err(unusable)?);
    request.stderr = request.stderr.take().or(stderr).or(stdout.clone());
    request.stdout = request.stdout.take().or(stdout);
    request.name = request.name.take().or(job.name);
    request.cpus = request.cpus.take().or(job.cpus);
    request.memory = request.memory.take().or(job.memory);
    request.gpus = request.gpus.or(job.gpus);
    request.timeout = request.timeout.or(job.timeout);
    Ok(Some(Script { reads_job_id: JOB_IDS.iter().any(|name| variables.contains(name)) }))
}

/// The file that a command runs, by itself or through a shell.
fn find_script(command: &[String], folder: &Path) -> Option<PathBuf> {
    let (program, arguments) = command.split_first()?;
    let candidates = match program.rsplit('/').next() {
        Some("sh" | "bash") => arguments,
        _ if program.contains('/') => &command[..1],
        _ => &[],
    };
    let is_inline =
        |word: &&String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    candidates
        .iter()
        .take_while(|word| !is_inline(word))
        .map(|word| folder.join(word))
        .find(|path| path.is_file())
}

/// The variables of Slurm's that a shell script expands.
fn variables_read(script: &str) -> BTreeSet<&str> {
    let expansions = script.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
    let names = expansions
        .filter_map(|rest| rest.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').next());
    names.filter(|name| name.starts_with("SLURM_")).collect()
}

impl Script {
    /// Adds the variables of Slurm's that such scripts read, once the request is complete.
    pub fn add_variables(&self, request: &mut Submit) {
        let [cpus_name, index_name, job_name, folder_name] = VARIABLES.map(String::from);
        let cpus = match &request.cpus {
            Some(Swept::Each(text)) => text.clone(),
            Some(Swept::Same(cpus)) => cpus.ceil().to_string(),
            None => "1".into(),
        };
        request.env.entry(cpus_name).or_insert(cpus);
        if request.has_sweep() {
            request.env.entry(index_name).or_insert("{index}".into());
        }
        request.inherited_env.extend(request.name.clone().map(|name| (job_name, name)));
        request.inherited_env.extend(super::folder(None).map(|here| (folder_name, here)));
        if self.reads_job_id {
            // The id is not known yet, so a shell sets it on the node. As in Slurm, each task has its own.
            let id =
                if request.has_sweep() { "$DUNLIN_JOB'_'$DUNLIN_INDEX" } else { "$DUNLIN_JOB" };
            let [own, short, array] = JOB_IDS;
            let prelude = format!("{own}={id} {short}={id} {array}=$DUNLIN_JOB exec \"$@\"");
            request.command.splice(..0, ["bash", "-c", &prelude, "bash"].map(String::from));
        }
    }
}

impl Directives {
    /// As in Slurm, only the lines before the first command count.
    fn parse(script: &str) -> Result<Option<Self>, String> {
        let comments = (1..).zip(script.lines().map(str::trim_end));
        let comments =
            comments.take_while(|(_, line)| line.is_empty() || line.trim_start().starts_with('#'));
        let mut found = None::<Self>;
        for (number, line) in comments {
            let Some(rest) = line.strip_prefix("#SBATCH") else { continue };
            let added = found.get_or_insert_default().add_line(rest);
            added.map_err(|cause| format!("line {number}: {cause}"))?;
        }
        if let Some(Self { job, memory_per_cpu: Some(Size(bytes)), .. }) = &mut found {
            let cpus = job.cpus.as_ref().and_then(Swept::same).unwrap_or(1.0);
            job.memory = Some(Size((*bytes as f64 * cpus) as u64).into());
        }
        Ok(found)
    }

    fn add_line(&mut self, line: &str) -> Result<(), String> {
        let mut words =
            shlex::split(line).ok_or("a quotation is not closed")?.into_iter().peekable();
        while let Some(word) = words.next() {
            let (name, attached) = match word.strip_prefix("--") {
                Some(long) => long.split_once('=').unwrap_or((long, "")),
                None => {
                    let named = |&(letter, name)| {
                        Some((name, word.strip_prefix('-')?.strip_prefix(letter)?))
                    };
                    SHORT_NAMES.iter().find_map(named).unwrap_or((&word, ""))
                }
            };
            let value = words.next_if(|next| attached.is_empty() && !next.starts_with('-'));
            self.add(name, value.as_deref().unwrap_or(attached))?;
        }
        Ok(())
    }

    fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        let count =
            |text: &str| text.parse::<u32>().map_err(|_| format!("--{name} needs a number"));
        // Slurm's sizes are in megabytes unless they have a unit.
        let size = || {
            format!("{value}{}", if value.ends_with(char::is_numeric) { "M" } else { "" }).parse()
        };
        let job = &mut self.job;
        match (name, value) {
            ("array", _) => job.array = Some(value.into()),
            ("cpus-per-task", _) => job.cpus = Some(f64::from(count(value)?).into()),
            ("mem", _) => job.memory = Some(Swept::Same(size()?)),
            ("mem-per-cpu", _) => self.memory_per_cpu = Some(size()?),
            ("time", _) => job.timeout = parse_time(value)?,
            ("job-name", _) => job.name = Some(value.replace(' ', "_")),
            ("output", _) => job.stdout = Some(value.into()),
            ("error", _) => job.stderr = Some(value.into()),
            ("gres", "gpu") => job.gpus = Some(1),
            ("gres", _) if value.starts_with("gpu:") => {
                job.gpus = Some(count(&value["gpu:".len()..])?)
            }
            ("gpus" | "gpus-per-task" | "gpus-per-node", _) => job.gpus = Some(count(value)?),
            ("nodes" | "ntasks" | "ntasks-per-node", "1") | ("export", "NONE") => {}
            ("export", "ALL") => self.ignored.push("export=ALL".into()),
            _ if IGNORED.contains(&name) => self.ignored.push(name.into()),
            _ => {
                let remedy = match name {
                    "dependency" | "-d" => "use --after or --after-any",
                    "chdir" | "-D" => "use --cwd",
                    "begin" | "-b" => "use --delay",
                    "export" => "use --env",
                    "nodes" => "use --nodes and --cpus, with mpirun in place of srun",
                    "constraint" | "nodelist" | "-C" | "-w" => "use --require",
                    "gres" | "licenses" => "use --resource",
                    "ntasks" | "ntasks-per-node" => "use --cpus-per-task for the CPUs of one task",
                    _ => "see `dunlin submit --help`",
                };
                return Err(format!(
                    "Dunlin does not understand #SBATCH `{name:.40}`; delete it, and {remedy}"
                ));
            }
        }
        Ok(())
    }
}

/// Slurm's times are minutes, or minutes and seconds, unless they have days or three parts.
fn parse_time(text: &str) -> Result<Option<Span>, String> {
    let span: Span = match text.matches(':').count() {
        _ if ["infinite", "unlimited"].contains(&&*text.to_lowercase()) => return Ok(None),
        _ if text.contains('-') => text.parse(),
        0 => format!("0:{text}:0").parse(),
        1 => format!("0:{text}").parse(),
        _ => text.parse(),
    }?;
    Ok(Some(span).filter(|span| !span.0.is_zero()))
}

/// Rewrites the `%` codes in the name of an output file.
fn with_placeholders(path: &str, job_name: &str, is_sweep: bool) -> Result<String, String> {
    let mut written = String::new();
    let mut rest = path;
    while let Some((before, after)) = rest.split_once('%') {
        let (width, after) =
            after.split_at(after.find(|it: char| !it.is_ascii_digit()).unwrap_or(after.len()));
        let index = if width.is_empty() { "{index}".into() } else { format!("{{index:0{width}}}") };
        written += before;
        written += &match after.chars().next() {
            Some('a') if is_sweep => index,
            Some('j') if is_sweep => format!("{{job}}_{index}"),
            Some('a') => "0".into(),
            Some('A' | 'j') => "{job}".into(),
            Some('x') => job_name.into(),
            Some('%') => "%".into(),
            _ => return Err(format!("in `{path}`, Dunlin understands only %A, %a, %j and %x")),
        };
        rest = &after[1..];
    }
    Ok(written + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_units_and_spellings_keep_their_meanings() {
        let script = "#!/bin/bash\r\n#SBATCH -c4 --mem-per-cpu 500 # half a gigabyte\r\n\r\n\
                      #SBATCH -t 90 -J \"my job\" --partition=short\r\n##SBATCH --gpus=8\r\nrun\r\n#SBATCH --nodes=9";
        let Directives { job, ignored, .. } = Directives::parse(script).unwrap().unwrap();
        assert_eq!((job.cpus, job.memory), (Some(4.0.into()), "2000M".parse().ok()));
        assert_eq!((job.timeout, job.gpus), ("90m".parse().ok(), None));
        assert_eq!((job.name.unwrap(), ignored), ("my_job".into(), vec!["partition".into()]));
        assert_eq!(
            with_placeholders("%x-%A_%3a.out", "fit", true).unwrap(),
            "fit-{job}_{index:03}.out"
        );
    }

    #[test]
    fn a_line_that_would_be_lost_is_refused_with_our_spelling() {
        let refusal = Directives::parse("#!/bin/sh\n#SBATCH -d afterok:7").err().unwrap();
        assert!(refusal.starts_with("line 2") && refusal.contains("--after"), "{refusal}");
    }
}
