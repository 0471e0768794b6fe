//! The manual's examples. A block marked `sh` runs as it stands, against a running cluster; one marked
//! `console` needs other hosts, root or a build, and does not.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

fn blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    let opening = format!("{language}\n");
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(&opening))
}

fn pages() -> impl Iterator<Item = (std::path::PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .chain([repository().join("README.md")]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

#[test]
fn every_shell_example_runs() {
    let cluster = Cluster::start("--agents 4 --cpus 8");
    let programs = Path::new(env!("CARGO_BIN_EXE_dunlin")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut count = 0;
    for (_, page) in pages() {
        let folder = tempfile::tempdir().unwrap();
        for block in blocks(&page, "sh") {
            let mut shell = Command::new("bash");
            shell.args(["-euo", "pipefail", "-c", block]).current_dir(folder.path());
            succeed(shell.env("PATH", &path).env("DUNLIN_HOME", cluster.path("home")));
            count += 1;
        }
    }
    assert!(count >= 8, "{count}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (path, page) in pages() {
        let targets = page
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split_once(')'))
            .map(|(target, _)| target);
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let slug = |heading: &str| {
                heading
                    .trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['\'', ',', '`'], "")
            };
            let has_anchor = || {
                fs::read_to_string(&file)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(
                file.exists() && (anchor.is_empty() || has_anchor()),
                "{}: {target}",
                path.display()
            );
        }
    }
}
