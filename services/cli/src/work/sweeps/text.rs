//! Reads a text file that a user made, and names the file in any error or remark about it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dunlin_protocol::{limits, os_text};

use crate::failure::Failure;
use crate::files;
use crate::print::printable;

/// What a parser made of a file.
pub struct Parsed<T> {
    pub value: T,
    /// What the user should know about how the file was understood.
    pub remarks: Vec<String>,
}

pub fn read<T>(path: &Path, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Failure> {
    let bytes = files::read(path, limits::SUBMISSION_BYTES as u64)?;
    decode(&bytes).and_then(|text| parse(&text)).map_err(|cause| Failure::unusable(path, cause))
}

/// Like [`read`], and prints the parser's remarks.
pub fn read_remarking<T>(
    path: &Path,
    parse: impl Fn(&str) -> Result<Parsed<T>, String>,
) -> Result<T, Failure> {
    Ok(read(path, parse)?.remark(path))
}

/// Like [`read_remarking`] for a list of names, in which bytes that are not UTF-8 are kept as they are.
pub fn read_names<T>(
    path: &Path,
    parse: impl Fn(&str) -> Result<Parsed<T>, String>,
) -> Result<T, Failure> {
    let bytes = files::read(path, limits::SUBMISSION_BYTES as u64)?;
    let parsed = decode(&bytes).map_or_else(
        |damage| {
            let mut parsed = parse(&os_text::encode(OsStr::from_bytes(&bytes)))?;
            parsed.remarks.push(format!("{damage}, unless its tasks are to get those very bytes"));
            Ok(parsed)
        },
        |text| parse(&text),
    );
    Ok(parsed.map_err(|cause| Failure::unusable(path, cause))?.remark(path))
}

impl<T> Parsed<T> {
    fn remark(self, path: &Path) -> T {
        for remark in self.remarks {
            eprintln!("note: {}", printable(&format!("{}: {remark}", path.display())));
        }
        self.value
    }
}

/// Decodes UTF-8, or UTF-16 if the file begins with a byte order mark that says so.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let damaged = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        let line = 1 + damaged.unwrap_or(0);
        return Err(format!("line {line} is not UTF-8; save the file as UTF-8"));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::sweeps::list::parse_lines;

    #[test]
    fn files_as_people_save_them_give_the_same_lines() {
        let utf16: Vec<u8> =
            "\u{feff}a b\r\ncafé \r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            "a b\ncafé \n".as_bytes(),
            "\u{feff}a b\r\n\r\n \t\r\ncafé ".as_bytes(),
            "a b\rcafé \r".as_bytes(),
            &utf16,
        ] {
            assert_eq!(parse_lines(&decode(saved).unwrap()).unwrap().value, ["a b", "café "]);
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert_eq!(
            decode(b"plain\ncaf\xe9\n").unwrap_err(),
            "line 2 is not UTF-8; save the file as UTF-8"
        );
    }
}
