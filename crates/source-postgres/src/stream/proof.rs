//! Proves that the log which the server has is the one that was read.
//!
//! A slot that is behind the checkpoint usually means a crash, here or there. But a server restored from a disk snapshot
//! looks the same once it has written past the checkpoint: its system id, timeline and slot are all the old ones. So the
//! stream starts at the slot instead, and the last commit before the checkpoint must be the one that was delivered.

use super::pgoutput::Message;
use crate::slot::{Commit, Place};

pub struct Proof {
    until: u64,
    /// `None` if the slot is already past it.
    expected: Option<Commit>,
    last_seen: Option<Commit>,
    is_in_transaction: bool,
}

impl Proof {
    /// `confirmed` is where the slot stands.
    pub fn needed(place: &Place, confirmed: u64) -> Option<Self> {
        let expected =
            Some(place.last_commit.filter(|_| confirmed < place.lsn)?).filter(|commit| commit.lsn >= confirmed);
        Some(Self { until: place.lsn, expected, last_seen: None, is_in_transaction: false })
    }

    /// `None` for a message from before the checkpoint; at the first one after, whether the logs agree.
    pub fn examine(&mut self, message: &Message) -> Option<bool> {
        let is_past = match message {
            Message::Begin(transaction) if transaction.lsn < self.until => {
                (self.last_seen, self.is_in_transaction) = (Some(transaction.mark()), true);
                false
            }
            Message::Begin(_) => true,
            Message::Keepalive { lsn, .. } => !self.is_in_transaction && *lsn >= self.until,
            other => {
                self.is_in_transaction &= !matches!(other, Message::Commit { .. });
                false
            }
        };
        is_past.then_some(self.last_seen == self.expected)
    }
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::super::pgoutput::Transaction;
    use super::*;

    fn verdict(expected: Option<(u64, i64)>, commits: &[(u64, i64)]) -> Option<bool> {
        let transaction = |&(lsn, second): &(u64, i64)| Transaction {
            xid: 1,
            lsn,
            committed_at: DateTime::from_timestamp(second, 0).unwrap(),
        };
        let expected = expected.as_ref().map(|commit| transaction(commit).mark());
        let mut proof = Proof { until: 100, expected, last_seen: None, is_in_transaction: false };
        let log = commits
            .iter()
            .flat_map(|commit| [Message::Begin(transaction(commit)), Message::Commit { end_lsn: commit.0 + 1 }]);
        log.chain([Message::Keepalive { lsn: 500, wants_reply: false }]).find_map(|message| proof.examine(&message))
    }

    #[test]
    fn only_the_same_last_commit_proves_the_log() {
        assert_eq!(verdict(Some((50, 7)), &[(40, 6), (50, 7), (100, 8)]), Some(true));
        assert_eq!(verdict(None, &[]), Some(true));
        for other_log in [&[][..], &[(50, 9)], &[(50, 7), (60, 8)]] {
            assert_eq!(verdict(Some((50, 7)), other_log), Some(false));
        }
    }
}
