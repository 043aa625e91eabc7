//! The algorithm against a scripted dialect, which can change between any two calls.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use driftless_connector::source::*;
use driftless_connector::{Class, Error, Result, Rows, Values};
use driftless_schema::{Column, ColumnId, LogicalType, TableId, TableName, TableSchema, Tracking};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::capture::Poller;
use crate::dialect::*;

type Mishap = Box<dyn FnOnce(&mut World) -> Attempt<()> + Send>;

struct World {
    isolation: Isolation,
    version: Version,
    lineage: &'static str,
    table: Table,
    /// One page each.
    changes: Vec<Op>,
    /// What happens at the end of each coming call of `changes` or `scan`.
    mishaps: Vec<Mishap>,
    calls: Vec<&'static str>,
}

#[derive(Clone)]
struct Scripted(Arc<Mutex<World>>);

impl Scripted {
    fn with<T>(&self, work: impl FnOnce(&mut World) -> T) -> T {
        work(&mut self.0.lock().unwrap())
    }

    fn call<T>(&self, name: &'static str, work: impl FnOnce(&mut World) -> T) -> T {
        self.with(|world| world.calls.push(name));
        self.with(work)
    }

    fn mishap(&self, name: &'static str) -> Attempt<()> {
        self.call(name, |world| if world.mishaps.is_empty() { Ok(()) } else { world.mishaps.remove(0)(world) })
    }

    fn commit(&self, changes: &[Op]) {
        self.with(|world| (world.version, world.changes) = (world.version + 1, changes.to_vec()));
    }

    fn meanwhile(&self, mishap: impl FnOnce(&mut World) -> Attempt<()> + Send + 'static) {
        self.with(|world| world.mishaps.push(Box::new(mishap)));
    }

    fn calls(&self) -> String {
        self.with(|world| std::mem::take(&mut world.calls).join(" "))
    }
}

fn one_row() -> Page {
    let columns = vec![(ColumnId(1), Values::nulls(&LogicalType::Int64, 1))];
    Page { rows: Rows { columns, len: 1 }, replaced: Vec::new() }
}

#[async_trait]
impl Dialect for Scripted {
    async fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    async fn begin(&mut self) -> Result<Isolation> {
        self.call("begin", |world| Ok(world.isolation))
    }

    async fn end(&mut self) -> Result<()> {
        self.call("end", |_| Ok(()))
    }

    async fn version(&mut self) -> Result<Version> {
        self.call("version", |world| Ok(world.version))
    }

    async fn lineage(&mut self, _: Version) -> Result<Option<String>> {
        self.with(|world| Ok(Some(world.lineage.to_owned())))
    }

    async fn catalog(&mut self, _: &[Table], _: Option<Version>) -> Attempt<Catalog> {
        self.call("catalog", |world| Ok(Catalog { tables: vec![world.table.clone()], excluded: Vec::new() }))
    }

    async fn still_matches(&mut self, table: &Table) -> Attempt<bool> {
        self.call("matches", |world| Ok(world.table.schema == table.schema))
    }

    async fn changes(&mut self, _: ChangesRequest<'_>, pages: mpsc::Sender<ChangePage>) -> Attempt<()> {
        for op in self.with(|world| world.changes.clone()) {
            send(&pages, ChangePage { ops: vec![op], page: one_row() }).await?;
        }
        self.mishap("changes")
    }

    /// Three rows, one for each call.
    async fn scan(&mut self, request: ScanRequest<'_>, pages: mpsc::Sender<Page>) -> Attempt<Option<Cursor>> {
        send(&pages, one_row()).await?;
        self.mishap("scan")?;
        let Range::After(cursor) = request.range else { return Ok(None) };
        let read = cursor.and_then(Cursor::as_i64).unwrap_or(0) + 1;
        Ok((read < 3).then(|| read.into()))
    }

    async fn prune(&mut self, _: Version) -> Result<()> {
        Ok(())
    }
}

/// A database with one table, after its first poll. Each page of changes fills a batch.
async fn polled(isolation: Isolation) -> (Scripted, Poller) {
    let schema = TableSchema {
        id: TableId("1".into()),
        name: TableName::new("dbo", "t"),
        columns: vec![Column { id: ColumnId(1), name: "id".into(), ty: LogicalType::Int64, declared: "bigint".into() }],
        key: vec![ColumnId(1)],
        tracking: Tracking::Changes,
        notes: "its own".into(),
    };
    let table = Table {
        schema,
        epoch: "5".into(),
        oldest_valid: Some(5),
        rows: 3,
        hides_truncate: true,
        rewritten: Vec::new(),
    };
    let world = World { isolation, version: 5, lineage: "a", table, changes: vec![], mishaps: vec![], calls: vec![] };
    let database = Scripted(Arc::new(Mutex::new(world)));
    let resume = Resume { position: None, tables: Vec::new(), batch_bytes: 1 };
    let mut poller = Poller::new(Box::new(database.clone()), resume).unwrap();
    assert_eq!(poll(&mut poller).await.unwrap(), "schema @5");
    database.calls();
    (database, poller)
}

/// A word for each item, `|` between batches, and the version at the barrier.
async fn poll(poller: &mut Poller) -> Result<String> {
    poller.refresh().await?;
    let mut words = Vec::new();
    loop {
        let Batch { items, end } = poller.next(Instant::now()).await?;
        words.extend(items.iter().map(|item| match item {
            Item::Changes(changes) => format!("{:?}", changes.ops[0]),
            other => format!("{other:?}").split([' ', '(']).next().unwrap().to_lowercase(),
        }));
        match end {
            BatchEnd::MidTransaction => words.push("|".into()),
            BatchEnd::At(position, pause) => {
                assert_eq!(pause, Pause::Barrier);
                words.push(format!("@{}", position.0["version"]));
                return Ok(words.join(" "));
            }
        }
    }
}

async fn read(table: TableSchema, poller: &mut Poller, time: Duration) -> (usize, ReadOutcome) {
    let extent = Extent::Resumable { part: None, cursor: None, until: Instant::now() + time };
    let request = ReadRequest { table, columns: vec![ColumnId(1)], extent, connections: 1 };
    let (sender, chunks) = mpsc::channel(8);
    let outcome = poller.read(request, sender).await.unwrap();
    (chunks.len(), outcome)
}

fn rename(world: &mut World) -> Attempt<()> {
    world.table.schema.columns[0].name.push('x');
    Ok(())
}

#[tokio::test]
async fn the_version_is_taken_first_and_only_a_poll_without_a_snapshot_looks_again() {
    for (isolation, calls) in [
        (Isolation::Snapshot, "begin version catalog changes end"),
        (Isolation::None, "begin version catalog changes catalog end"),
    ] {
        let (database, mut poller) = polled(isolation).await;
        database.commit(&[Op::Update, Op::Delete]);
        database.meanwhile(|world| {
            world.version += 1;
            Ok(())
        });
        assert_eq!(poll(&mut poller).await.unwrap(), "Update | Delete @6");
        assert_eq!(database.calls(), calls);
    }
}

#[tokio::test]
async fn a_quiet_database_is_not_asked_for_changes_and_a_quiet_table_keeps_up() {
    let (database, mut poller) = polled(Isolation::None).await;
    assert_eq!((poll(&mut poller).await.unwrap(), database.calls()), ("@5".into(), "begin version catalog end".into()));
    database.commit(&[]);
    assert_eq!(poll(&mut poller).await.unwrap(), "@6");
    database.with(|world| world.table.oldest_valid = Some(6));
    assert_eq!(poll(&mut poller).await.unwrap(), "@6");
}

#[tokio::test]
async fn each_way_of_losing_history_means_a_read() {
    type Loss = fn(&mut World);
    let losses: [(Loss, &str); 8] = [
        (|world| world.table.oldest_valid = Some(6), "stale @6"),
        (|world| world.table.oldest_valid = None, "stale @6"),
        (|world| world.table.epoch = "6".into(), "schema stale Insert @6"),
        (|world| world.table.rows = 1, "Insert stale @6"),
        (|world| world.table.rewritten = vec![ColumnId(1)], "stale Insert @6"),
        (|world| world.version = 4, "gap @4"),
        (|world| world.lineage = "b", "gap @6"),
        (|_| {}, "Insert @6"),
    ];
    for (loss, expected) in losses {
        let (database, mut poller) = polled(Isolation::Snapshot).await;
        database.commit(&[Op::Insert]);
        database.with(|world| world.table.rows = 4);
        database.with(loss);
        assert_eq!(poll(&mut poller).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_clean_up_during_a_poll_without_a_snapshot_means_a_read() {
    let (database, mut poller) = polled(Isolation::None).await;
    database.commit(&[Op::Update]);
    database.meanwhile(|world| {
        world.table.oldest_valid = Some(6);
        Ok(())
    });
    assert_eq!(poll(&mut poller).await.unwrap(), "Update stale @6");
}

#[tokio::test]
async fn ddl_during_a_poll_starts_it_over_or_has_its_rows_rolled_back() {
    let (database, mut poller) = polled(Isolation::None).await;
    database.commit(&[Op::Update]);
    database.meanwhile(rename);
    database.meanwhile(|_| Err(Interruption::SchemaChanged("3961".into())));
    assert_eq!(poll(&mut poller).await.unwrap(), "schema Update @6");

    database.commit(&[Op::Update, Op::Update]);
    database.meanwhile(rename);
    assert_eq!(poll(&mut poller).await.unwrap_err().class, Class::Transient);
}

#[tokio::test]
async fn a_fault_of_one_table_does_not_fail_the_poll() {
    let (database, mut poller) = polled(Isolation::Snapshot).await;
    database.commit(&[]);
    database.meanwhile(|_| Err(Error::table("no grant").into()));
    assert_eq!(poll(&mut poller).await.unwrap(), "stale @6");
}

#[tokio::test]
async fn a_stored_table_comes_back_as_it_was() {
    let (database, _) = polled(Isolation::None).await;
    let table = database.with(|world| world.table.clone());
    let resumed = Table::resumed(table.reported()).unwrap();
    assert_eq!((resumed.schema, resumed.epoch), (table.schema, table.epoch));
}

#[tokio::test]
async fn a_read_pauses_on_time_and_never_passes_on_a_page_that_ddl_raced() {
    let (database, mut poller) = polled(Isolation::None).await;
    let (schema, hour) = (database.with(|world| world.table.reported()), Duration::from_secs(3600));
    assert_eq!(read(schema.clone(), &mut poller, Duration::ZERO).await, (1, ReadOutcome::Paused { cursor: 1.into() }));
    assert_eq!(database.calls(), "begin matches scan matches end");
    assert_eq!(read(schema.clone(), &mut poller, hour).await, (3, ReadOutcome::Finished { position: None }));

    database.meanwhile(|_| Ok(()));
    database.meanwhile(rename);
    assert_eq!(read(schema.clone(), &mut poller, hour).await, (1, ReadOutcome::Paused { cursor: 1.into() }));
    assert!(matches!(read(schema, &mut poller, hour).await, (0, ReadOutcome::Deferred(_))));
}
