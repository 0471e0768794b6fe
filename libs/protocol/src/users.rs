//! Users' names, and the names that each user has to themselves.
//!
//! Keys, pools, schedules and pipes are kept in tables that all users share. A user's are kept there
//! as `~user/name`, which is also how the operator sees and names them.

/// The owner of all that is done with the cluster's own `client.toml`.
pub const OPERATOR: &str = "";

const NAME_BYTES_MAX: usize = 32;

/// Checks a user's name, which must also serve as that of a Unix account.
pub fn parse_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    if !text.starts_with(|c: char| c.is_ascii_lowercase())
        || !text.chars().all(is_plain)
        || text.len() > NAME_BYTES_MAX
    {
        return Err(format!(
            "a user's name is a lower-case letter, followed by up to {} more, digits or ._-",
            NAME_BYTES_MAX - 1
        ));
    }
    if matches!(text, "root" | "operator") {
        return Err(format!(
            "`{text}` cannot be a user; the operator has the cluster's client.toml"
        ));
    }
    Ok(text.to_owned())
}

/// The name under which something of this owner's is kept.
pub fn qualify(owner: &str, name: &str) -> String {
    if owner == OPERATOR { name.to_owned() } else { format!("~{owner}/{name}") }
}

/// The owner of a [qualified](qualify) name, and the name as that owner knows it.
pub fn split(qualified: &str) -> (&str, &str) {
    let parts = qualified.strip_prefix('~').and_then(|rest| rest.split_once('/'));
    parts.unwrap_or((OPERATOR, qualified))
}

/// What `viewer` calls a qualified name, or `None` if it is not theirs to see.
pub fn as_seen_by<'a>(viewer: &str, qualified: &'a str) -> Option<&'a str> {
    match split(qualified) {
        _ if viewer == OPERATOR => Some(qualified),
        (owner, name) => (owner == viewer).then_some(name),
    }
}

/// A user's name as one token of a NATS subject, in which a dot would begin the next.
pub fn to_token(user: &str) -> String {
    user.replace('.', "~")
}

/// Undoes [`to_token`]. Returns `None` if the token is of no user's name.
pub fn from_token(token: &str) -> Option<String> {
    parse_name(&token.replace('~', ".")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_sees_only_their_own_names_whatever_those_hold() {
        let sly = qualify("eve", "~ada/key");
        assert_eq!(as_seen_by("eve", &sly), Some("~ada/key"));
        assert_eq!(as_seen_by("ada", &sly), None);
        assert_eq!(as_seen_by("ada", "key"), None);
        assert_eq!(as_seen_by(OPERATOR, &sly), Some("~eve/~ada/key"));
    }

    #[test]
    fn a_name_is_one_token_of_a_subject() {
        assert_eq!(from_token(&to_token("a.b-c")).as_deref(), Some("a.b-c"));
        for name in ["", "*", ">", "a b", "a/b", "-a", "root", "Ada"] {
            assert!(parse_name(name).is_err(), "{name}");
        }
    }
}
