//! The outcomes of the doctor's checks.

use std::fmt::Display;
use std::io;

use serde::Serialize;

use crate::print::{Printer, printable};

/// Something that is checked, and what it means if the check does not pass.
#[derive(Clone, Copy, Debug)]
pub struct Check<'a> {
    name: &'a str,
    verdict_if_bad: Verdict,
    fix: &'a str,
}

impl<'a> Check<'a> {
    /// If this check does not pass, the command fails.
    pub fn vital(name: &'a str, fix: &'a str) -> Self {
        Self { name, verdict_if_bad: Verdict::Fail, fix }
    }

    /// If this check does not pass, the command only warns.
    pub fn minor(name: &'a str, fix: &'a str) -> Self {
        Self { name, verdict_if_bad: Verdict::Warn, fix }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: String,
    verdict: Verdict,
    detail: String,
    fix: Option<String>,
}

#[derive(Debug, Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn add(&mut self, check: Check, has_passed: bool, detail: impl Display) {
        self.0.push(Finding {
            check: check.name.into(),
            verdict: if has_passed { Verdict::Ok } else { check.verdict_if_bad },
            detail: detail.to_string(),
            fix: if has_passed { None } else { Some(check.fix.into()) },
        });
    }

    pub fn add_problem(&mut self, check: Check, detail: impl Display) {
        self.add(check, false, detail);
    }

    /// Passes the check with the detail `success` if `outcome` has a value, and returns that value.
    /// Otherwise the error is the detail.
    pub fn add_outcome<T>(
        &mut self,
        check: Check,
        outcome: Result<T, impl Display>,
        success: &str,
    ) -> Option<T> {
        match &outcome {
            Ok(_) => self.add(check, true, success),
            Err(error) => self.add_problem(check, error),
        }
        outcome.ok()
    }

    pub fn has_failure(&self) -> bool {
        self.0.iter().any(|finding| finding.verdict == Verdict::Fail)
    }

    pub fn print(&self, print: Printer) -> io::Result<()> {
        for finding in &self.0 {
            let verdict = format!("{:?}", finding.verdict).to_lowercase();
            let mut text =
                format!("{verdict:5} {:18} {}", finding.check, printable(&finding.detail));
            if let Some(fix) = &finding.fix {
                text += &format!("\n{:25}to fix: {fix}", "");
            }
            print.show(finding, text)?;
        }
        Ok(())
    }
}
