//! Replaces a submitter's locale on a node where it is not installed.
//!
//! One missing locale makes the C library fall back to ASCII in every category, and makes Perl and
//! bash print warnings.

use std::cell::RefCell;
use std::ffi::CString;
use std::ptr;

use nix::libc;
use rustc_hash::FxHashMap;

/// The variables that name a locale. Not every variable that begins with `LC_` does.
const VARIABLES: [&str; 14] = [
    "LANG",
    "LC_ADDRESS",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
];
const PLAIN_UTF_8: &str = "C.UTF-8";
/// How many locales the cache holds. It is emptied when it is full.
const CACHED_MAX: usize = 256;

/// A cache of which locales are installed on this node.
#[derive(Debug, Default)]
pub(crate) struct Locales(RefCell<FxHashMap<String, bool>>);

impl Locales {
    /// Returns the variable's value, or a substitute if it names a locale that is not installed.
    pub fn usable<'a>(&self, variable: &str, value: &'a str) -> &'a str {
        if !VARIABLES.contains(&variable) || value.is_empty() || self.has(value) {
            return value;
        }
        let is_utf_8 = value.to_ascii_lowercase().replace('-', "").contains("utf8");
        if is_utf_8 && self.has(PLAIN_UTF_8) { PLAIN_UTF_8 } else { "C" }
    }

    fn has(&self, locale: &str) -> bool {
        let mut known = self.0.borrow_mut();
        if let Some(is_installed) = known.get(locale) {
            return *is_installed;
        }
        if known.len() == CACHED_MAX {
            known.clear();
        }
        *known.entry(locale.to_owned()).or_insert_with(|| is_installed(locale))
    }
}

#[expect(unsafe_code, reason = "only the C library knows which locales it can load")]
fn is_installed(locale: &str) -> bool {
    let Ok(name) = CString::new(locale) else { return false };
    // SAFETY: the name is a C string, and the locale is freed once, without having been used.
    unsafe {
        let loaded = libc::newlocale(libc::LC_ALL_MASK, name.as_ptr(), ptr::null_mut());
        if !loaded.is_null() {
            libc::freelocale(loaded);
        }
        !loaded.is_null()
    }
}
