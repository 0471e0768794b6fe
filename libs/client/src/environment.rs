//! The environment variables that tasks inherit from whoever submits them.

use std::collections::BTreeMap;

/// Besides these, every variable whose name begins with `LC_` is passed on.
const INHERITED: [&str; 6] = ["PATH", "LANG", "LANGUAGE", "TZ", "VIRTUAL_ENV", "CONDA_PREFIX"];

/// This process's `PATH`, locale, time zone, and active venv or conda prefix, for
/// [`Submit::inherited_env`](crate::api::Submit::inherited_env). No other variable is passed on.
pub fn inherited_env() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| INHERITED.contains(&name.as_str()) || name.starts_with("LC_"))
        .collect()
}
