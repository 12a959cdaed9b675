//! Gets a new password from a flag, a prompt or standard input.

use std::io::{self, BufRead, IsTerminal};

use crate::failure::Failure;
use crate::output::printable;

const LINE_BYTES_MAX: u64 = 64 << 10;

/// Never empty.
pub(super) fn obtain(flag: Option<String>, user: &str) -> Result<String, Failure> {
    let password = match flag {
        Some(password) => Ok(password),
        None if io::stdin().is_terminal() => prompt(user),
        None => first_line(io::stdin().lock()),
    };
    let password = password.map_err(|error| Failure::new(format!("cannot read the password: {error}")))?;
    if password.is_empty() {
        return Err(Failure::new("the password is empty; give it with --password, at the prompt or on standard input"));
    }
    Ok(password)
}

fn prompt(user: &str) -> io::Result<String> {
    let password = rpassword::prompt_password(format!("New password for {}: ", printable(user)))?;
    if password.is_empty() || rpassword::prompt_password("Again: ")? == password {
        return Ok(password);
    }
    Err(io::Error::other("the two differ"))
}

fn first_line(input: impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    if input.take(LINE_BYTES_MAX + 1).read_line(&mut line)? as u64 > LINE_BYTES_MAX {
        return Err(io::Error::other(format!("its line is longer than {LINE_BYTES_MAX} bytes")));
    }
    Ok(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
