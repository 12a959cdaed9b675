//! A transaction coordinator with Kafka's rules for epochs and states, under either protocol.

use std::collections::BTreeSet;

use anabranch_protocol::{ErrorCode, ProducerId};

use crate::producer::batch::Stamp;
use crate::producer::transaction::machine::{Call, Protocol, Session, Step};

#[derive(Default)]
pub(super) struct Coordinator {
    pub(super) protocol: Protocol,
    epoch: i16,
    /// The epoch that the latest InitProducerId replaced, by which its retry is known.
    replaced_epoch: Option<i16>,
    /// The partitions of the open transaction, if there is one.
    open: Option<BTreeSet<usize>>,
    /// Whether the last transaction of this epoch committed, if there was one.
    ended: Option<bool>,
    /// The numbers of the records in the open transaction, and in each that has committed.
    pub(super) written: BTreeSet<usize>,
    pub(super) committed: Vec<BTreeSet<usize>>,
}

impl Coordinator {
    /// Whether a batch may be appended.
    pub(super) fn admit(&mut self, partition: usize, epoch: i16) -> Result<(), ErrorCode> {
        if epoch != self.epoch {
            return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
        }
        if self.protocol == Protocol::New {
            self.open.get_or_insert_default().insert(partition);
        }
        self.open.as_ref().filter(|open| open.contains(&partition)).map(drop).ok_or(ErrorCode::INVALID_TXN_STATE)
    }

    pub(super) fn time_out(&mut self) {
        if self.open.is_some() {
            self.end(false);
            (self.epoch, self.replaced_epoch) = (self.epoch + 1, None);
        }
    }

    fn end(&mut self, commits: bool) {
        let written = std::mem::take(&mut self.written);
        self.committed.extend((commits && !written.is_empty()).then_some(written));
        (self.open, self.ended) = (None, Some(commits));
    }

    pub(super) fn serve(&mut self, call: &Call) -> Result<Option<Session>, ErrorCode> {
        let (epoch, is_new) = (call.session.stamp.epoch, self.protocol == Protocol::New);
        match &call.step {
            Step::Init if self.replaced_epoch == Some(epoch) => {}
            Step::Init if epoch == self.epoch || self.epoch == 0 => {
                self.end(false);
                (self.epoch, self.replaced_epoch, self.ended) = (self.epoch + 1, Some(epoch), None);
            }
            Step::End { commits } if is_new && epoch + 1 == self.epoch && self.open.is_none() => match self.ended {
                Some(ended) if ended == *commits => {}
                Some(_) => return Err(ErrorCode::INVALID_TXN_STATE),
                None => return Err(ErrorCode::PRODUCER_FENCED),
            },
            _ if epoch != self.epoch => return Err(ErrorCode::PRODUCER_FENCED),
            Step::End { commits } if self.open.is_some() || (is_new && !commits) => {
                self.end(*commits);
                self.epoch += i16::from(is_new);
            }
            Step::End { commits } if !is_new && self.ended == Some(*commits) => {}
            Step::End { .. } => return Err(ErrorCode::INVALID_TXN_STATE),
            Step::AddPartitions(partitions) => {
                assert!(!is_new);
                self.open.get_or_insert_default().extend(partitions.iter().map(|it| it.partition() as usize));
            }
            step => panic!("{step:?} with no consumer"),
        }
        let gives_epoch = call.step == Step::Init || (is_new && matches!(call.step, Step::End { .. }));
        let stamp = Stamp { id: ProducerId(7), epoch: self.epoch, sequence: 0 };
        Ok(gives_epoch.then_some(Session { stamp, protocol: self.protocol }))
    }
}
