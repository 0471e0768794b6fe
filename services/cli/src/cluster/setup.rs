//! `dunlin setup`: downloads what is missing into a folder of the user's, with the system's own
//! package clients. It needs no root, and changes nothing else.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail};
use dunlin_inference::Runtime;
use serde_json::json;

use super::apt::{Apt, output_of};
use super::tools::{self, CLUSTERED_NATS, Installation, NATS, ONNXRUNTIME, REDIS, Server};
use crate::print::Printer;

const ONNXRUNTIME_OLDEST: &str = "1.17";

pub fn run(print: Printer) -> Result<()> {
    fs::create_dir_all(tools::folder()).with_context(|| {
        format!("cannot create {}; set DUNLIN_TOOLS to another folder", tools::folder().display())
    })?;
    // All three are tried even if one fails, so that the user learns of everything that is missing.
    let nats = provide_nats().context(format!(
        "install nats-server {} or later from the NATS project's releases, on your PATH",
        CLUSTERED_NATS.oldest
    ));
    let redis = provide(REDIS)
        .context(format!("install Redis {} or later, or Valkey, on your PATH", REDIS.oldest));
    let runtime = provide_onnxruntime().context(format!(
        "install ONNX Runtime {ONNXRUNTIME_OLDEST} or later, and name its library in \
         DUNLIN_ONNXRUNTIME"
    ));
    let (Ok(nats), Ok(redis), Ok(())) = (&nats, &redis, &runtime) else {
        let errors = [nats.err(), redis.err(), runtime.err()];
        let lines: Vec<_> = errors.iter().flatten().map(|error| format!("{error:#}")).collect();
        bail!("{}", lines.join("\n"));
    };

    let runtime = tools::onnxruntime();
    let text = format!(
        "nats-server   {}\nRedis         {}\nONNX Runtime  {}",
        nats.program.display(),
        redis.program.display(),
        runtime.display()
    );
    let paths = json!({
        "nats_server": nats.program,
        "redis_server": redis.program,
        "redis_libraries": redis.libraries,
        "onnxruntime": runtime,
    });
    Ok(print.show(&paths, text)?)
}

/// Settles for a server that can only run alone, if no newer one can be had.
fn provide_nats() -> Result<Installation> {
    provide(CLUSTERED_NATS).or_else(|error| {
        let older = NATS.find().map_err(|_| error)?;
        eprintln!(
            "{} will do for a single server; a cluster of several needs nats-server {} or later",
            older.program.display(),
            CLUSTERED_NATS.oldest
        );
        Ok(older)
    })
}

/// Finds the server, or else downloads it.
fn provide(server: Server) -> Result<Installation> {
    if let Ok(installation) = server.find() {
        return Ok(installation);
    }
    eprintln!("fetching {}", server.package);
    let root = tools::folder().join(server.package);
    let apt = Apt::of_system()?;
    apt.unpack_with_dependencies(server.package, &root)?;
    if let Ok(installation) = server.find() {
        return Ok(installation);
    }
    // Debian 12's nats-server is too old, but Debian 13's package runs on Debian 12 too.
    apt.debian_13()?.unpack_alone(server.package, &root)?;
    server.find()
}

/// Finds the library, or else takes it from Microsoft's own Python wheel.
fn provide_onnxruntime() -> Result<()> {
    if Runtime::load(&tools::onnxruntime()).is_ok() {
        return Ok(());
    }
    eprintln!("fetching ONNX Runtime");
    let wheel = tempfile::tempdir_in(tools::folder())?;
    output_of(
        Command::new("python3")
            .args(["-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:"])
            .arg(format!("onnxruntime>={ONNXRUNTIME_OLDEST}"))
            .arg("--target")
            .arg(wheel.path()),
    )?;
    let mut files = fs::read_dir(wheel.path().join("onnxruntime/capi"))?.flatten();
    let library = files
        .find(|file| file.file_name().to_string_lossy().starts_with(ONNXRUNTIME))
        .context("the onnxruntime package that pip downloaded has no library in it")?;
    fs::rename(library.path(), tools::folder().join(ONNXRUNTIME))?;
    Runtime::load(&tools::onnxruntime())?;
    Ok(())
}
