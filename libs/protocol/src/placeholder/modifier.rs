//! What may follow a colon in a placeholder.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Modifier {
    /// The last part of a path.
    Name,
    /// That part without its last extension.
    Stem,
    /// The rest of the path, or `.` if there is none.
    Dir,
    /// Zeros in front, up to this width.
    Pad(u8),
}

impl Modifier {
    /// Takes `line:stem` apart into a placeholder's name and a modifier.
    pub fn split(text: &str) -> Option<(&str, Self)> {
        let (name, modifier) = text.rsplit_once(':')?;
        let modifier = match modifier {
            "name" => Self::Name,
            "stem" => Self::Stem,
            "dir" => Self::Dir,
            _ => Self::Pad(modifier.strip_prefix('0')?.trim_end_matches('d').parse().ok()?),
        };
        Some((name, modifier))
    }

    pub fn apply(self, value: &str) -> String {
        let path = Path::new(value);
        let part = match self {
            Self::Name => path.file_name(),
            Self::Stem => path.file_stem(),
            Self::Dir if path.parent() == Some(Path::new("")) => return ".".into(),
            Self::Dir => path.parent().map(Path::as_os_str),
            Self::Pad(width) => {
                let (sign, digits) = value.split_at(value.starts_with('-').into());
                return format!(
                    "{sign}{digits:0>0$}",
                    usize::from(width).saturating_sub(sign.len())
                );
            }
        };
        part.and_then(|part| part.to_str()).unwrap_or(value).to_owned()
    }
}
