//! Finds a command's program as a shell would, and explains why a program cannot be run.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use dunlin_protocol::os_text;
use rustix::fs::{Access, access};
use rustix::io::Errno;

/// How much of a file the kernel reads in order to decide how to run it.
const HEAD_BYTES: usize = 256;
const ELF: &[u8] = b"\x7fELF";

/// Why a program cannot be run. The text completes a sentence that begins with the program's name.
#[derive(Debug)]
struct NotRunnable(String);

/// Looks for `program` along `search_path`, and returns a command that runs it from `folder`.
///
/// The standard library could search too, but it would fork to do so, which is many times slower.
pub(crate) fn command(program: &str, search_path: &OsStr, folder: &Path) -> io::Result<Command> {
    let path = find(program, search_path, folder)?;
    let mut head = [0; HEAD_BYTES];
    let read = File::open(folder.join(&path)).and_then(|mut file| file.read(&mut head));
    let needs_shell = match read {
        Ok(length) => needs_shell(&head[..length], folder)?,
        // A program may be executable without being readable.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => false,
        Err(error) => return Err(error),
    };
    let mut command = Command::new(if needs_shell { Path::new("/bin/sh") } else { &path });
    if needs_shell {
        command.arg("--").arg(path);
    } else {
        command.arg0(program);
    }
    Ok(command)
}

/// Whether a file with these contents is a `#!` script or a compiled program.
pub(crate) fn is_program(contents: &[u8]) -> bool {
    contents.starts_with(b"#!") || contents.starts_with(ELF)
}

/// Words an error for the user. It may come from [`command`], or from spawning that command.
pub(crate) fn explain_failure(error: &io::Error, program: &str) -> String {
    let diagnosis = error.get_ref().and_then(|cause| cause.downcast_ref::<NotRunnable>());
    let cause = match (diagnosis, Errno::from_io_error(error)) {
        (Some(diagnosis), _) => diagnosis.to_string(),
        (_, Some(Errno::NOENT)) => "is there, but the loader or interpreter that it needs is not; \
            it may have been built for another system"
            .into(),
        (_, Some(Errno::NOEXEC)) => format!(
            "is neither a script nor built for this node's system, which is Linux on {}",
            env::consts::ARCH
        ),
        _ => format!("cannot be run: {error}"),
    };
    format!("the program `{program:.200}` {cause}")
}

/// Finds the first executable file with the program's name. Relative paths start from `folder`.
pub(super) fn find(program: &str, search_path: &OsStr, folder: &Path) -> io::Result<PathBuf> {
    if program.contains('/') {
        let program_path = PathBuf::from(&*os_text::decode(program));
        let path = folder.join(&program_path);
        return match fs::metadata(&path) {
            Ok(found) if found.is_file() => check_executable(&path).map(|()| program_path),
            Ok(found) if found.is_dir() => Err(not_runnable("is a folder")),
            Ok(_) => Err(not_runnable("is not a plain file")),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            Err(_) => Err(match fs::read_link(&path) {
                Ok(target) => not_runnable(format!("is a link to {target:?}, which is not there")),
                Err(_) => not_found(program, folder),
            }),
        };
    }
    let mut first_error = None;
    for entry in env::split_paths(search_path) {
        // An empty entry means the current folder.
        let candidate = if entry.as_os_str().is_empty() { ".".into() } else { entry }.join(program);
        let path = folder.join(&candidate);
        if path.is_file() {
            match check_executable(&path) {
                Ok(()) => return Ok(candidate),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
    }
    Err(first_error.unwrap_or_else(|| not_found(program, folder)))
}

fn check_executable(path: &Path) -> io::Result<()> {
    access(path, Access::EXEC_OK).map_err(|error| {
        not_runnable(format!(
            "is not executable: {error}; use chmod +x on {path:?}, and see that its filesystem is \
             not mounted noexec"
        ))
    })
}

fn not_found(program: &str, folder: &Path) -> io::Error {
    not_runnable(if !program.contains('/') && folder.join(program).is_file() {
        format!("was not found in PATH; write ./{program:.200} for the file in the task's folder")
    } else if program.contains(' ') {
        "was not found; give each argument separately, or use sh -c".into()
    } else {
        "was not found; install it or give its full path".into()
    })
}

/// Whether a file that begins with `head` is a script that names no interpreter, and so must be
/// given to the shell. Fails if the file has a `#!` line that cannot work.
fn needs_shell(head: &[u8], folder: &Path) -> io::Result<bool> {
    if head.starts_with("\u{feff}#!".as_bytes()) {
        return Err(not_runnable("has a byte order mark before its #! line; save it without one"));
    }
    let line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let Some(line) = line.strip_prefix(b"#!") else {
        return Ok(!head.starts_with(ELF) && !head.contains(&0));
    };
    let mut words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let Some(interpreter) = words.next() else { return Ok(true) };
    // Perl and some others accept a carriage return after an option. Shells and `env` do not.
    let is_strict =
        interpreter.ends_with(b"sh") || (interpreter.ends_with(b"/env") && words.count() == 1);
    if interpreter.ends_with(b"\r") || (is_strict && line.ends_with(b"\r")) {
        return Err(not_runnable(
            "has Windows line endings (CRLF), which break its #! line; convert it with dos2unix",
        ));
    }
    let interpreter = Path::new(OsStr::from_bytes(interpreter));
    match access(folder.join(interpreter), Access::EXEC_OK) {
        Ok(()) => Ok(false),
        Err(error) => Err(not_runnable(format!(
            "has a #! line that names the interpreter {interpreter:?}, which cannot be run: \
             {error}; install it or change that line"
        ))),
    }
}

pub(super) fn not_runnable(cause: impl Into<String>) -> io::Error {
    io::Error::other(NotRunnable(cause.into()))
}

impl fmt::Display for NotRunnable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for NotRunnable {}
