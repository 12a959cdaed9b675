//! Who a client is, once that is settled.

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
