//! Places in a binlog: by file and offset on one server, and by GTID on any of its replicas.

use std::collections::BTreeMap;
use std::fmt;

use driftless_connector::{Error, Result};
use mysql_async::{GnoInterval, Sid};
use serde::{Deserialize, Serialize};

/// Ordered as they are in the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Coordinates {
    /// The number that ends the file's name.
    sequence: u64,
    pub offset: u64,
    pub file: String,
}

impl Coordinates {
    pub fn new(file: &str, offset: u64) -> Result<Self> {
        let sequence = file.rsplit('.').next().and_then(|number| number.parse().ok());
        let sequence = sequence.ok_or_else(|| Error::fatal(format!("{file:?} is not the name of a binlog file")))?;
        Ok(Self { sequence, offset, file: file.to_owned() })
    }
}

impl fmt::Display for Coordinates {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gtid {
    /// The origin is a server's UUID, with `:tag` if it has one.
    MySql {
        origin: String,
        number: u64,
    },
    MariaDb {
        domain: u32,
        server: u32,
        number: u64,
    },
}

/// The transactions that have been seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gtids {
    /// For each of MySQL's origins, ranges that include both ends, in order and apart.
    ranges: BTreeMap<String, Vec<(u64, u64)>>,
    /// For each of MariaDB's domains, the last server and number.
    domains: BTreeMap<u32, (u32, u64)>,
}

impl Gtids {
    pub fn parse(text: &str, is_mariadb: bool) -> Result<Self> {
        let mut gtids = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let read =
                if is_mariadb { mariadb_gtid(item).map(|gtid| gtids.insert(gtid)) } else { gtids.read_origin(item) };
            read.ok_or_else(|| Error::fatal(format!("{item:?} is not a GTID")))?;
        }
        Ok(gtids)
    }

    fn read_origin(&mut self, item: &str) -> Option<()> {
        let (uuid, parts) = item.split_once(':')?;
        let uuid = uuid::Uuid::parse_str(uuid).ok()?;
        let mut origin = uuid.to_string();
        for part in parts.split(':') {
            if part.starts_with(|first: char| first.is_ascii_digit()) {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                self.insert_range(origin.clone(), first.parse().ok()?, last.parse().ok()?);
            } else {
                origin = format!("{uuid}:{part}");
            }
        }
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.domains.is_empty()
    }

    pub fn insert(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::MySql { origin, number } => self.insert_range(origin, number, number),
            Gtid::MariaDb { domain, server, number } => drop(self.domains.insert(domain, (server, number))),
        }
    }

    fn insert_range(&mut self, origin: String, first: u64, last: u64) {
        let ranges = self.ranges.entry(origin).or_default();
        let from = ranges.partition_point(|range| range.1.saturating_add(1) < first);
        let to = ranges.partition_point(|range| range.0 <= last.saturating_add(1)).max(from);
        let merged = ranges[from..to].iter().fold((first, last), |all, range| (all.0.min(range.0), all.1.max(range.1)));
        ranges.splice(from..to, [merged]);
    }

    /// Adds MySQL's transactions. MariaDB's have no set to add to.
    pub fn extend(&mut self, other: &Self) {
        for (origin, ranges) in &other.ranges {
            ranges.iter().for_each(|(first, last)| self.insert_range(origin.clone(), *first, *last));
        }
    }

    /// Only MySQL's can be told: MariaDB's numbers need not rise.
    pub fn contains(&self, gtid: &Gtid) -> bool {
        matches!(gtid, Gtid::MySql { origin, number } if self.covers(origin, *number, *number))
    }

    fn covers(&self, origin: &str, first: u64, last: u64) -> bool {
        self.ranges.get(origin).is_some_and(|ranges| ranges.iter().any(|range| range.0 <= first && last <= range.1))
    }

    /// Whether a server has had all of these, by its `gtid_executed` or its `gtid_binlog_state`.
    pub fn are_within(&self, history: &str, is_mariadb: bool) -> Result<bool> {
        if is_mariadb {
            let has_had = |(domain, (server, number)): (&u32, &(u32, u64))| {
                history.split(',').filter_map(mariadb_gtid).any(|last| {
                    matches!(last, Gtid::MariaDb { domain: d, server: s, number: n } if (d, s) == (*domain, *server) && n >= *number)
                })
            };
            return Ok(self.ranges.is_empty() && self.domains.iter().all(has_had));
        }
        let history = Self::parse(history, false)?;
        let mut ranges =
            self.ranges.iter().flat_map(|(origin, ranges)| ranges.iter().map(move |range| (origin, range)));
        Ok(self.domains.is_empty() && ranges.all(|(origin, range)| history.covers(origin, range.0, range.1)))
    }

    /// As MariaDB's `slave_connect_state`.
    pub(super) fn connect_state(&self) -> String {
        let gtids = self.domains.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        gtids.collect::<Vec<_>>().join(",")
    }

    /// The driver cannot send tags, so tagged transactions come again and are skipped as they do.
    pub(super) fn untagged(&self) -> Vec<Sid<'static>> {
        let sid = |(origin, ranges): (&String, &Vec<(u64, u64)>)| {
            let intervals = ranges.iter().map(|(first, last)| GnoInterval::new(*first, last.saturating_add(1)));
            Some(Sid::new(uuid::Uuid::parse_str(origin).ok()?.into_bytes()).with_intervals(intervals.collect()))
        };
        self.ranges.iter().filter_map(sid).collect()
    }
}

fn mariadb_gtid(text: &str) -> Option<Gtid> {
    let mut parts = text.trim().splitn(3, '-');
    let (domain, server) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    Some(Gtid::MariaDb { domain, server, number: parts.next()?.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn ranges_merge_and_tags_stay_apart() {
        let mut gtids = Gtids::parse(&format!("{UUID}:1-3:5:9:blue:7"), false).unwrap();
        gtids.insert(Gtid::MySql { origin: UUID.into(), number: 4 });
        assert_eq!(gtids, Gtids::parse(&format!("{UUID}:blue:7,\n{UUID}:9:1-5"), false).unwrap());
        assert!(!gtids.contains(&Gtid::MySql { origin: UUID.into(), number: 7 }));
        assert!(gtids.are_within(&format!("{UUID}:1-9:blue:1-7"), false).unwrap());
        assert!(!gtids.are_within(&format!("{UUID}:1-9"), false).unwrap());
    }

    #[test]
    fn a_longer_history_of_another_server_is_not_ours() {
        let gtids = Gtids::parse("0-1-50", true).unwrap();
        assert!(gtids.are_within("0-1-50,0-2-70", true).unwrap());
        assert!(!gtids.are_within("0-2-70", true).unwrap());
        assert!(!gtids.are_within("0-1-49,0-2-70", true).unwrap());
    }

    #[test]
    fn files_are_ordered_by_number() {
        assert!(Coordinates::new("b.999999", 900).unwrap() < Coordinates::new("b.1000000", 4).unwrap());
    }
}
