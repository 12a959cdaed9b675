//! Where the log's handles and the keeper leave things for one another.
//!
//! **Invariant:** what comes after it is closed is answered at once, and no callback runs under its lock.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Draft, Order, Transfer};
use crate::journal::Done;
use crate::{EntryId, Usage, WriteError};

#[derive(Default)]
pub(crate) struct Mailbox {
    mail: Mutex<Mail>,
    wake: Condvar,
}

#[derive(Default)]
struct Mail {
    /// Checkpoints that wait are merged, so there is at most one.
    request: Option<Request>,
    order: Option<Order>,
    transfers: Vec<Transfer>,
    has_news: bool,
    closed: bool,
    checkpointed: Option<EntryId>,
    usage: Usage,
}

pub(super) struct Request {
    pub(super) draft: Draft,
    waiting: Vec<Done>,
}

impl Request {
    pub(super) fn merge_into(self, earlier: &mut Option<Self>) {
        match earlier {
            Some(earlier) => {
                earlier.draft.absorb(self.draft);
                earlier.waiting.extend(self.waiting);
            }
            None => *earlier = Some(self),
        }
    }

    pub(super) fn answer(self, result: &Result<(), WriteError>) {
        self.waiting.into_iter().for_each(|done| done(result.clone()));
    }
}

impl Mailbox {
    pub(crate) fn request_checkpoint(&self, draft: Draft, done: Done) {
        let mut mail = self.mail.lock();
        if mail.closed {
            drop(mail);
            return done(Err(WriteError::Closed));
        }
        Request { draft, waiting: vec![done] }.merge_into(&mut mail.request);
        drop(mail);
        self.notify();
    }

    pub(crate) fn request_compaction(&self, order: Order) {
        let mut mail = self.mail.lock();
        let error = if mail.closed {
            WriteError::Closed
        } else if mail.order.is_some() {
            WriteError::Refused("cannot compact: another call waits".into())
        } else {
            mail.order = Some(order);
            drop(mail);
            return self.notify();
        };
        drop(mail);
        (order.done)(Err(error.into()));
    }

    pub(crate) fn request_transfer(&self, transfer: Transfer) {
        let mut mail = self.mail.lock();
        if mail.closed {
            drop(mail);
            return transfer.refuse(WriteError::Closed);
        }
        mail.transfers.push(transfer);
        drop(mail);
        self.notify();
    }

    pub(crate) fn notify(&self) {
        self.mail.lock().has_news = true;
        self.wake.notify_one();
    }

    pub(crate) fn close(&self) {
        self.mail.lock().closed = true;
        self.notify();
    }

    pub(crate) fn checkpointed(&self) -> Option<EntryId> {
        self.mail.lock().checkpointed
    }

    pub(crate) fn usage(&self) -> Usage {
        self.mail.lock().usage.clone()
    }
}

/// The keeper's side.
impl Mailbox {
    /// Waits for news, but for no longer than `delay`. Says whether it is still open.
    pub(super) fn wait(&self, delay: Duration) -> bool {
        let mut mail = self.mail.lock();
        self.wake.wait_while_for(&mut mail, |mail| !mail.has_news, delay);
        mail.has_news = false;
        !mail.closed
    }

    pub(super) fn take_request(&self) -> Option<Request> {
        self.mail.lock().request.take()
    }

    pub(super) fn take_order(&self) -> Option<Order> {
        self.mail.lock().order.take()
    }

    pub(super) fn has_order(&self) -> bool {
        self.mail.lock().order.is_some()
    }

    pub(super) fn take_transfers(&self) -> Vec<Transfer> {
        std::mem::take(&mut self.mail.lock().transfers)
    }

    pub(super) fn publish(&self, checkpointed: Option<EntryId>, usage: Usage) {
        let mut mail = self.mail.lock();
        (mail.checkpointed, mail.usage) = (checkpointed, usage);
    }
}
