//! A command that a task or a worker runs, with its variables and files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::TaskProduct;
use crate::placeholder::Filling;
use crate::{JobId, TaskId, Value};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Command {
    /// The program and its arguments, with their placeholders not yet filled in.
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Variables from the submitter's environment, such as `PATH`. `env` overrides them, and they
    /// are ignored when two jobs with one key are compared. A graph stores them only once, in the
    /// job's own template.
    pub inherited_env: BTreeMap<String, String>,
    /// The folder to run in. With `None`, each task gets a scratch folder.
    pub cwd: Option<String>,
    pub filling: Filling,
    /// The files to put in the scratch folder before the task starts.
    pub send: Vec<SentFile>,
    /// The paths of the files to keep after the task ends.
    pub fetch: Vec<String>,
    /// The paths of the files to hand to the tasks of the same graph that follow this one.
    #[serde(default)]
    pub outputs: Vec<String>,
    /// The outputs of the tasks that this one follows.
    #[serde(default)]
    pub inputs: Vec<InputFiles>,
    /// The jobs whose fetched files this task finds in its folder.
    #[serde(default)]
    pub inputs_from: Vec<JobId>,
    #[serde(default)]
    pub redirects: Option<Box<Redirects>>,
    /// The container image to run in.
    #[serde(default)]
    pub image: Option<String>,
    /// At another site than its job's, this takes the place of `inputs_from`.
    #[serde(default)]
    pub fetched: Vec<FetchedFiles>,
    /// At another site than its job's, the id that the job has at home.
    #[serde(default)]
    pub home_job: Option<JobId>,
}

/// The files that one task of another job fetched.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FetchedFiles {
    /// That job, if the command takes files from several.
    pub job: Option<JobId>,
    /// That task's name, or else its index.
    pub name: String,
    pub archive: Value,
}

impl FetchedFiles {
    /// `products` are the files of `job`, which is one of the command's `inputs_from`.
    pub fn of(
        job: JobId,
        command: &Command,
        products: Vec<TaskProduct>,
    ) -> Result<Vec<Self>, String> {
        if products.is_empty() {
            return Err("it fetched none".into());
        }
        let files = products.into_iter().map(|product| {
            let archive = product
                .value()
                .ok_or("an earlier release stored them; fetch them, and send them")?;
            let name = product.name.unwrap_or_else(|| product.index.to_string());
            Ok(Self { job: (command.inputs_from.len() > 1).then_some(job), name, archive })
        });
        files.collect()
    }
}

/// What a command reads, and the files that it writes in place of its logs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Redirects {
    pub stdin: Option<Value>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
}

impl Redirects {
    /// In the paths, this stands for the job's id.
    pub const JOB: &str = "{job}";
}

/// The outputs of another task.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InputFiles {
    pub task: TaskId,
    /// That task's name.
    pub name: String,
    /// A tar archive of the files. The controller fills it in when it deals the task, if it can.
    pub archive: Option<Value>,
}

impl Command {
    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        let texts = self
            .argv
            .iter()
            .chain(self.env.iter().chain(&self.inherited_env).flat_map(<[_; 2]>::from))
            .chain(&self.cwd)
            .chain(&self.image)
            .chain(&self.fetch)
            .chain(&self.outputs)
            .chain(self.redirected_paths());
        let files = self.send.iter().map(|file| 13 + file.path.len());
        let names =
            self.inputs.iter().map(|it| &it.name).chain(self.fetched.iter().map(|it| &it.name));
        let inputs = names.map(|name| 12 + name.len());
        let described = texts.map(String::len).chain(files).chain(inputs).map(|bytes| bytes + 3);
        described.chain(self.values().map(Value::bytes)).sum()
    }

    /// The contents of each file that is sent, each archive of inputs that is known, and any standard input.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let outputs = self.inputs.iter().filter_map(|input| input.archive.as_ref());
        let archives = outputs.chain(self.fetched.iter().map(|files| &files.archive));
        self.files().map(|(_, contents)| contents).chain(archives).chain(self.stdin())
    }

    pub fn stdin(&self) -> Option<&Value> {
        self.redirects.as_ref()?.stdin.as_ref()
    }

    pub fn redirected_paths(&self) -> impl Iterator<Item = &String> {
        self.redirects.iter().flat_map(|it| it.stdout.iter().chain(&it.stderr))
    }

    /// The path and the contents of each file that is sent. Folders are left out.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.send.iter().filter_map(|file| Some((file.path.as_str(), file.contents.as_ref()?)))
    }

    /// Whether the user asked for the same command both times, though perhaps from different
    /// shells.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.argv, &self.env, &self.cwd, &self.fetch, &self.outputs)
            == (&other.argv, &other.env, &other.cwd, &other.fetch, &other.outputs)
            && (&self.redirects, &self.image) == (&other.redirects, &other.image)
            && self.files().eq(other.files())
    }
}

/// A file or folder that is put in each task's scratch folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SentFile {
    pub path: String,
    /// The permission bits.
    pub mode: u32,
    /// The file's contents, or `None` for a folder.
    pub contents: Option<Value>,
    /// When the file was last changed, in nanoseconds since 1970. Programs such as `make` compare
    /// these times.
    ///
    /// Storage format 2 was first written without this field, as its samples in `tests/stored/`
    /// were. The default lets such a journal be read.
    #[serde(default)]
    pub modified: Option<u64>,
}

impl SentFile {
    /// The mode of a file whose sender gave none. It allows the task to run the file.
    pub const DEFAULT_MODE: u32 = 0o755;
}
