//! Changing the user that this process runs as.

use std::ffi::CString;
use std::io;

use nix::unistd::{self, User};

/// Makes this process run as the user with this name. It cannot get its privileges back.
pub fn switch_to(name: &str) -> io::Result<()> {
    assume(&find(name)?)
}

pub fn find(name: &str) -> io::Result<User> {
    User::from_name(name)?
        .ok_or_else(|| io::Error::other(format!("there is no user `{name}` to run as")))
}

/// Like [`switch_to`], for a user that has been looked up already.
pub(super) fn assume(user: &User) -> io::Result<()> {
    let name = user.name.as_str();
    let switch = || {
        unistd::initgroups(&CString::new(name)?, user.gid)?;
        unistd::setgid(user.gid)?;
        io::Result::Ok(unistd::setuid(user.uid)?)
    };
    switch().map_err(|error| {
        io::Error::other(format!("cannot run as `{name}` ({error}); only root can change user"))
    })
}
