//! One allocation's private folder. The agent's password is in a file there, and on no command line.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use dunlin_client::settings::read_table;
use dunlin_protocol::api::SourceSpec;
use toml::{Table, Value};

use crate::tool::last_words;

pub const SETTINGS: &str = "agent.toml";
pub const SCRIPT: &str = "agent.sh";
pub const LOG: &str = "agent.log";

#[derive(Debug)]
pub struct Folder {
    pub tag: String,
    pub path: PathBuf,
}

impl Folder {
    pub fn new(parent: &Path, tag: &str) -> Self {
        Self { tag: tag.to_owned(), path: parent.join(tag) }
    }

    /// Writes the agent's settings, and a script that starts it.
    pub fn fill(&self, source: &SourceSpec, base_settings: &Path, program: &Path) -> Result<()> {
        let missing = || {
            format!("there is no {}; give the allocator --agent-settings", base_settings.display())
        };
        let mut settings = read_table(base_settings)?.with_context(missing)?;
        settings.remove("name");
        settings.extend(self.settings_of(source));
        let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).map(String::from);
        // HTCondor may have copied the settings to where the script starts.
        let script = format!(
            "#!/bin/sh\n[ -n \"$_CONDOR_SCRATCH_DIR\" ] || {{ cd {} && exec >>{LOG} 2>&1; }}\nexec {} agent --config ./{SETTINGS} 2>&1\n",
            quoted(&self.path)?,
            quoted(program)?
        );
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.path);
        created.with_context(|| format!("cannot create {}", self.path.display()))?;
        self.write(SETTINGS, &settings.to_string())?;
        self.write(SCRIPT, &script)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let mode = if name == SCRIPT { 0o700 } else { 0o600 };
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(self.path.join(name));
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write in {}", self.path.display()))
    }

    /// What to tell the user of an allocation that has ended.
    pub fn end_of_log(&self) -> String {
        match last_words(&fs::read(self.path.join(LOG)).unwrap_or_default()) {
            words if words.is_empty() => format!(
                "it left no log; it may have been cancelled, or its node may not see {}",
                self.path.display()
            ),
            words => words,
        }
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }

    fn settings_of(&self, source: &SourceSpec) -> Table {
        let text = |value: &dyn ToString| Value::from(value.to_string());
        let settings = [
            ("allocation", Some(text(&self.tag))),
            ("idle_timeout", Some(text(&source.idle_timeout))),
            ("time_limit", source.time_limit.map(|it| text(&it))),
            ("grace", source.grace.map(|it| text(&it))),
            ("cpus", source.cpus.map(|it| text(&it))),
            ("memory", source.memory.map(|it| text(&it.0))),
            ("gpus", source.gpus.map(|it| text(&it))),
            ("resource", (!source.resource.is_empty()).then(|| source.resource.clone().into())),
            ("label", (!source.label.is_empty()).then(|| source.label.clone().into())),
        ];
        settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }
}
