//! Who a client is, once that is settled, and the names that it may go by.

const NAME_BYTES_MAX: usize = 1024;
const QUOTED_BYTES_MAX: usize = 256;

/// What a login or a certificate proved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    /// Without `User:`.
    pub(crate) user: String,
    /// From a token's claim.
    pub(crate) groups: Vec<String>,
}

impl Identity {
    pub(crate) fn user(name: impl Into<String>) -> Self {
        Self { user: name.into(), groups: Vec::new() }
    }

    /// Every client of a listener that asks for no proof.
    pub(crate) fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    /// As an ACL names it.
    pub(crate) fn principal(&self) -> String {
        format!("User:{}", self.user)
    }
}

/// Says why a user, a role or a role's member may not have this name, if it may not.
pub(crate) fn check_name(of: &str, name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > NAME_BYTES_MAX || name.contains(char::is_control) {
        let rule = format!("the name of a {of} has 1 to {NAME_BYTES_MAX} bytes and no control characters");
        return Err(format!("{rule}, unlike {:?}", &name[..name.floor_char_boundary(QUOTED_BYTES_MAX)]));
    }
    Ok(())
}
