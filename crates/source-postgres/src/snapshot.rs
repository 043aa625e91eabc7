//! Which transactions a query saw.

use std::time::Duration;

use driftless_connector::Result;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;

use crate::check::refuse_to_be_synchronous;
use crate::query_json;

pub const SNAPSHOT_JSON: &str = "(SELECT json_build_object('next', pg_snapshot_xmax(s)::text::int8, \
    'running', ARRAY(SELECT pg_snapshot_xip(s)::text::int8)) FROM pg_current_snapshot() s)";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    next: u64,
    running: Vec<u64>,
}

impl Snapshot {
    /// Whether it sees a committed transaction, whose id the log gives without its epoch.
    pub fn sees(&self, xid: u32) -> bool {
        precedes(xid, self.next as u32) && !self.running.iter().any(|running| *running as u32 == xid)
    }
}

pub fn precedes(xid: u32, other: u32) -> bool {
    (xid.wrapping_sub(other) as i32) < 0
}

/// A commit reaches the log a moment before queries see it, or much longer under synchronous replication.
pub async fn wait_until_visible(client: &Client, xids: &mut Vec<u32>) -> Result<()> {
    let mut pause = Duration::from_millis(1);
    while !xids.is_empty() {
        let snapshot: Snapshot = query_json(client, &format!("SELECT {SNAPSHOT_JSON}::text"), &[]).await?;
        xids.retain(|xid| !snapshot.sees(*xid));
        if !xids.is_empty() {
            refuse_to_be_synchronous(client).await?;
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visibility_holds_across_wraparound() {
        let snapshot = Snapshot { next: (1 << 32) + 10, running: vec![(1 << 32) - 2, (1 << 32) + 5] };
        let seen = [u32::MAX - 2, u32::MAX - 1, 4, 5, 9, 10].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, false, true, false]);
    }
}
