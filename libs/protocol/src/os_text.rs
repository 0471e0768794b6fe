//! Carries names that are not UTF-8 through requests, which hold only text.
//!
//! Each byte that is not part of a character stands as the private character U+10FF00 plus that byte.
//! A node turns those back into bytes as it starts a task.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

const BASE: u32 = 0x10_FF00;

pub fn encode(name: &OsStr) -> String {
    let escape = |byte: &u8| char::from_u32(BASE + u32::from(*byte)).expect("it is a character");
    let mut text = String::with_capacity(name.len());
    for chunk in name.as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match byte_of(character) {
                None => text.push(character),
                Some(_) => {
                    text.extend(character.encode_utf8(&mut [0; 4]).as_bytes().iter().map(escape))
                }
            }
        }
        text.extend(chunk.invalid().iter().map(escape));
    }
    text
}

pub fn decode(text: &str) -> Cow<'_, OsStr> {
    if text.is_ascii() {
        return Cow::Borrowed(text.as_ref());
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match byte_of(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    Cow::Owned(OsString::from_vec(bytes))
}

/// The byte that a character stands for, if it stands for one.
pub fn byte_of(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(BASE)?).ok().filter(|byte| !byte.is_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_comes_back_as_it_was() {
        for name in [&b"plain"[..], b"caf\xe9", b"\xff\xc3", "café \u{10ffe9}".as_bytes()] {
            assert_eq!(decode(&encode(OsStr::from_bytes(name))).as_bytes(), name);
        }
        assert_eq!(encode("café".as_ref()), "café");
    }
}
