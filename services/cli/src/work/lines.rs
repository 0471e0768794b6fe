//! Reading the file of `--each-line`.

use std::path::Path;

use dunlin_protocol::limits;

use crate::failure::Failure;
use crate::files;

pub fn read(path: &Path) -> Result<Vec<String>, Failure> {
    parse(&files::read(path, limits::SUBMISSION_BYTES as u64)?)
        .map_err(|cause| Failure::unusable(path, cause))
}

/// Blank lines are no tasks. Others are kept exactly, since a file's name may end in a space.
fn parse(bytes: &[u8]) -> Result<Vec<String>, String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let line = 1 + text
            .lines()
            .position(|line| line.contains(char::REPLACEMENT_CHARACTER))
            .unwrap_or(0);
        return Err(format!("line {line} is not UTF-8; save the file as UTF-8"));
    }
    Ok(text.split(['\r', '\n']).filter(|line| !line.trim().is_empty()).map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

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
            assert_eq!(parse(saved).unwrap(), ["a b", "café "]);
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert_eq!(
            parse(b"plain\ncaf\xe9\n").unwrap_err(),
            "line 2 is not UTF-8; save the file as UTF-8"
        );
    }
}
