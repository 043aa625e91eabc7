//! What every sink must pass: `driftless_testkit::sink_conformance!(make_sink);`, where `make_sink` is an async function
//! that gives an empty sink and whatever must live as long as it.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int32Array, StringArray};
use chrono::{DateTime, TimeDelta, Utc};
use driftless_connector::sink::{Checkpoint, Guard, Sink, Step, Writer};
use driftless_connector::{Class, Rows, Values};
use driftless_schema::LogicalType::{self, *};
use driftless_schema::*;

use crate::rows_of;

#[macro_export]
macro_rules! sink_conformance {
    ($make_sink:path) => {
        $crate::sink_conformance!($make_sink:
            merges_survive_wrong_expectations, unchanged_cells_stay, rereads_leave_kept_columns, keys_widen_to_text,
            copies_are_removed_one_by_one, a_swap_carries_kept_columns, nothing_shows_before_the_commit,
            a_fenced_writer_cannot_commit, a_foreign_table_is_never_touched, queries_change_nothing);
    };
    ($make_sink:path: $($case:ident),*) => {
        $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $case() {
            let (sink, _resources) = $make_sink().await;
            $crate::sink_suite::$case($crate::sink_suite::Bench::new(sink).await).await;
        })*
    };
}

/// A table `(id, note, old)` with the rows `(1, 'a', 10), (2, 'b', 20)`, where `old` is a kept column.
pub struct Bench {
    sink: Arc<dyn Sink>,
    writer: Box<dyn Writer>,
    guard: Guard,
    layout: Layout,
    stamp: DateTime<Utc>,
}

const TABLE: &str = r#""odd schema"."t""; --""#;

fn integers(cells: impl Into<Int32Array>) -> Values {
    Values { ty: Int32, array: Arc::new(cells.into()) }
}

fn rows(cells: &[(i32, &str)]) -> Rows<String> {
    let notes = Values { ty: Text, array: Arc::new(StringArray::from_iter_values(cells.iter().map(|cell| cell.1))) };
    let ids = integers(cells.iter().map(|cell| cell.0).collect::<Vec<_>>());
    Rows { columns: vec![("id".into(), ids), ("note".into(), notes)], len: cells.len() }
}

fn checkpoint(state: &str) -> Checkpoint {
    Checkpoint { state: state.into(), ..Checkpoint::default() }
}

impl Bench {
    pub async fn new(sink: Arc<dyn Sink>) -> Self {
        let column = |(id, name, ty): (u32, &str, LogicalType)| Column {
            id: ColumnId(id),
            name: name.into(),
            declared: String::new(),
            ty,
        };
        let schema = TableSchema {
            id: TableId(String::new()),
            name: TableName::new("s", "t"),
            columns: [(1, "id", Int32), (2, "note", Text), (3, "old", Int32)].map(column).into(),
            key: vec![ColumnId(1)],
            tracking: Tracking::Changes,
            notes: String::new(),
        };
        let mut layout = Layout::new(
            SinkName { schema: "odd schema".into(), table: "t\"; --".into() },
            &schema,
            TableMode::Mirror,
            &sink.limits(),
        );
        layout.columns[2].role = Role::Kept;
        let mut writer = sink.writer().await.unwrap();
        let guard = Guard { stream: "it's".into(), fence: writer.take_fence("it's").await.unwrap(), revision: 0 };
        let mut bench = Self { sink, writer, guard, layout, stamp: DateTime::UNIX_EPOCH };
        let mut first = rows(&[(1, "a"), (2, "b")]);
        first.columns.push(("old".into(), integers(vec![10, 20])));
        bench.commit([Step::Create, Step::Append(first), Step::DeclareKey]).await;
        bench
    }

    async fn stage(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.stamp += TimeDelta::microseconds(1);
        self.writer.begin(&self.guard).await.unwrap();
        for step in steps {
            self.writer.apply(&self.layout, step, self.stamp).await.unwrap();
        }
    }

    async fn commit(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.stage(steps).await;
        self.writer.commit(checkpoint("committed")).await.unwrap();
        self.guard.revision += 1;
    }

    async fn drop_key(&mut self) {
        let key = std::mem::take(&mut self.layout.key);
        self.commit([Step::WithdrawKey(key)]).await;
    }

    async fn all(&self) -> String {
        rows_of(&*self.sink, &format!("SELECT id, note, t.old FROM {TABLE} t ORDER BY 1, 2, 3")).await
    }
}

pub async fn merges_survive_wrong_expectations(mut bench: Bench) {
    let deleted = rows(&[(2, ""), (9, "")]).project(&bench.layout.key);
    bench
        .commit([Step::Merge {
            deleted,
            updated: rows(&[(3, "absent")]),
            inserted: rows(&[(4, "new"), (1, "present")]),
        }])
        .await;
    assert_eq!(bench.all().await, "1|present|null; 3|absent|null; 4|new|null");
}

pub async fn unchanged_cells_stay(mut bench: Bench) {
    let unchanged = vec![("note".into(), BooleanArray::from(vec![true, false]))];
    bench.commit([Step::Patch { rows: rows(&[(1, "x"), (2, "y")]), unchanged }]).await;
    assert_eq!(bench.all().await, "1|a|null; 2|y|null");
}

pub async fn rereads_leave_kept_columns(mut bench: Bench) {
    let began = bench.stamp + TimeDelta::microseconds(1);
    bench
        .commit([Step::Restate { rows: rows(&[(1, "x"), (3, "z")]), expected_new: true }, Step::EndRestate { began }])
        .await;

    bench
        .commit([Step::Backfill { rows: rows(&[(1, "recent"), (2, "old"), (4, "absent")]), since: Some(began) }])
        .await;
    assert_eq!(bench.all().await, "1|recent|10; 2|b|20; 3|z|null");
    bench.commit([Step::Sweep(began)]).await;
    assert_eq!(bench.all().await, "1|recent|10; 3|z|null");
}

pub async fn keys_widen_to_text(mut bench: Bench) {
    for (from, to) in
        [(Int32, Int64), (Int64, Decimal { digits: 19, scale: 2 }), (Decimal { digits: 19, scale: 2 }, Text)]
    {
        bench.commit([Step::Alter(Alteration::Widen(Widening { column: "id".into(), from, to }))]).await;
    }
    assert_eq!(bench.all().await, "1.00|a|10; 2.00|b|20");
}

pub async fn copies_are_removed_one_by_one(mut bench: Bench) {
    bench.drop_key().await;
    bench
        .commit([
            Step::Append(rows(&[(3, "c"), (3, "c"), (3, "c"), (3, "d")])),
            Step::DeleteCopies(rows(&[(3, "c"), (3, "c"), (1, "a")])),
        ])
        .await;
    assert_eq!(bench.all().await, "2|b|20; 3|c|null; 3|d|null");
}

pub async fn a_swap_carries_kept_columns(mut bench: Bench) {
    bench.drop_key().await;
    let matching = || vec!["id".to_owned(), "note".to_owned()];
    let fresh = Step::Append(rows(&[(1, "a"), (1, "a"), (2, "changed")]));
    bench.commit([Step::BeginSwap { matching: matching() }, fresh, Step::EndSwap { matching: matching() }]).await;
    assert_eq!(bench.all().await, "1|a|10; 1|a|null; 2|changed|null");
}

pub async fn nothing_shows_before_the_commit(mut bench: Bench) {
    bench.stage([Step::Truncate, Step::Append(rows(&[(7, "x")]))]).await;
    assert_eq!(bench.all().await, "1|a|10; 2|b|20");
    bench.writer = bench.sink.writer().await.unwrap();
    assert_eq!(bench.all().await, "1|a|10; 2|b|20");
    assert_eq!(bench.writer.load("it's").await.unwrap().unwrap().state.unwrap(), "committed");
}

pub async fn a_fenced_writer_cannot_commit(mut bench: Bench) {
    let mut command = bench.sink.writer().await.unwrap();
    command.begin_unguarded("it's").await.unwrap();
    command.commit(checkpoint("amended")).await.unwrap();
    assert_eq!(bench.writer.begin(&bench.guard).await.unwrap_err().class, Class::Outdated);
    assert_eq!(command.take_fence("it's").await.unwrap(), bench.guard.fence + 1);
    assert_eq!(bench.writer.begin(&bench.guard).await.unwrap_err().class, Class::Fenced);
}

pub async fn a_foreign_table_is_never_touched(mut bench: Bench) {
    bench.stage([]).await;
    assert_eq!(bench.writer.apply(&bench.layout, Step::Create, bench.stamp).await.unwrap_err().class, Class::Table);
    assert_eq!(bench.all().await, "1|a|10; 2|b|20");
}

pub async fn queries_change_nothing(bench: Bench) {
    for sql in [
        format!("DELETE FROM {TABLE}"),
        format!("COMMIT; DELETE FROM {TABLE}"),
        format!("SELECT 1; DROP TABLE {TABLE}"),
    ] {
        assert!(bench.sink.query(&sql).await.is_err(), "{sql}");
    }
    assert_eq!(bench.all().await, "1|a|10; 2|b|20");
}
