//! Where a client got its cluster's address, and so what its user can do about an outage.

use std::path::Path;

use crate::home::Home;

#[derive(Clone, Debug)]
pub enum Origin {
    /// The address comes from the home folder of `dunlin dev`.
    Dev(Home),
    /// The address comes from a folder that `dunlin init` wrote.
    Init(Home),
    /// The address comes from the file, flag or variable that has this name.
    Elsewhere(String),
    /// The program that uses the client supplied the address.
    Unknown,
}

impl Origin {
    /// What to do when NATS cannot be reached.
    pub fn nats_remedy(&self) -> String {
        let check = "check that NATS is running there, and that this machine can reach it";
        match self {
            Self::Dev(home) => format!("start it again with `dunlin dev{}`", home_option(home)),
            Self::Init(home) if home.serve_lock().exists() => {
                format!("start it again with `dunlin serve{}`, on its host", home_option(home))
            }
            Self::Init(home) => format!(
                "`dunlin init` set this cluster up, so start NATS on its host with \
                 `nats-server -c {}`, or check that this machine can reach it",
                shell_quote_path(&home.nats_config(0))
            ),
            Self::Elsewhere(source) => format!("{check}; the address comes from {source}"),
            Self::Unknown => check.into(),
        }
    }

    /// What to do when NATS is running but no controller answers.
    pub fn controller_remedy(&self) -> String {
        match self {
            Self::Dev(_) => "see what the running `dunlin dev` has printed about it".into(),
            Self::Init(home) => format!(
                "start one with `dunlin controller{}`, or read its log if it is running",
                home_option(home)
            ),
            Self::Elsewhere(_) | Self::Unknown => "start `dunlin controller` on the host that \
                runs the cluster's services, or read its log if it is running"
                .into(),
        }
    }
}

/// The `--home` option that selects `home`, or nothing if a command would use that folder anyway.
fn home_option(home: &Home) -> String {
    if Home::find(None).is_ok_and(|default| default == *home) {
        return String::new();
    }
    format!(" --home {}", shell_quote_path(home.path()))
}

fn shell_quote_path(path: &Path) -> String {
    shell_quote(&path.to_string_lossy())
}

/// Quotes `text`, if it needs that for a shell to read it as one word.
pub fn shell_quote(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@+,".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
