//! Every type, by load and by change, as a value and as a key.

use driftless_engine::Kind;

use crate::fixture::Database;

/// The source's type and literal, and the sink's type and text.
const VALUES: &[(&str, &str, &str, &str)] = &[
    ("bit", "1", "BOOLEAN", "true"),
    ("tinyint", "255", "SMALLINT", "255"),
    ("smallint", "-32768", "SMALLINT", "-32768"),
    ("int", "2147483647", "INTEGER", "2147483647"),
    ("bigint", "-9223372036854775808", "BIGINT", "-9223372036854775808"),
    ("real", "0.1", "FLOAT", "0.1"),
    ("float", "-1.7976931348623157e308", "DOUBLE", "-1.7976931348623157e+308"),
    (
        "decimal(38, 0)",
        "99999999999999999999999999999999999999",
        "DECIMAL(38,0)",
        "99999999999999999999999999999999999999",
    ),
    (
        "decimal(38, 38)",
        "0.99999999999999999999999999999999999999",
        "DECIMAL(38,38)",
        ".99999999999999999999999999999999999999",
    ),
    ("numeric(5, 2)", "-0.05", "DECIMAL(5,2)", "-0.05"),
    ("money", "922337203685477.5807", "DECIMAL(19,4)", "922337203685477.5807"),
    ("smallmoney", "-214748.3648", "DECIMAL(10,4)", "-214748.3648"),
    ("date", "'0001-01-01'", "DATE", "0001-01-01"),
    ("time", "'23:59:59.999999'", "TIME", "23:59:59.999999"),
    ("time(0)", "'01:02:03'", "TIME", "01:02:03"),
    ("time", "'23:59:59.9999999'", "VARCHAR", "23:59:59.9999999"),
    ("smalldatetime", "'2079-06-06T23:59:00'", "TIMESTAMP", "2079-06-06 23:59:00"),
    ("datetime", "'1753-01-01T23:59:59.997'", "TIMESTAMP", "1753-01-01 23:59:59.997"),
    ("datetime", "'2024-01-01T00:00:00.003'", "TIMESTAMP", "2024-01-01 00:00:00.003"),
    ("datetime2(3)", "'0001-01-01T00:00:00.001'", "TIMESTAMP", "0001-01-01 00:00:00.001"),
    ("datetime2", "'9999-12-31T23:59:59.9999999'", "VARCHAR", "9999-12-31T23:59:59.9999999"),
    ("datetimeoffset(4)", "'2024-01-01T01:00:00.5+05:30'", "TIMESTAMP WITH TIME ZONE", "2023-12-31 19:30:00.5+00"),
    ("datetimeoffset", "'1969-12-31T20:00:00.0000001-01:00'", "VARCHAR", "1969-12-31T21:00:00.0000001+00:00"),
    ("uniqueidentifier", "'00112233-4455-6677-8899-AABBCCDDEEFF'", "UUID", "00112233-4455-6677-8899-aabbccddeeff"),
    ("char(3)", "'é'", "VARCHAR", "é  "),
    ("varchar(8000)", "''", "VARCHAR", ""),
    ("varchar(max)", "'a'", "VARCHAR", "a"),
    ("text", "'é'", "VARCHAR", "é"),
    ("nchar(2)", "N'語'", "VARCHAR", "語 "),
    ("nvarchar(9)", "N'😀'", "VARCHAR", "😀"),
    ("nvarchar(max)", "N''", "VARCHAR", ""),
    ("sysname", "N'x'", "VARCHAR", "x"),
    ("ntext", "N'語'", "VARCHAR", "語"),
    ("binary(3)", "0x01", "BLOB", r"\x01\x00\x00"),
    ("varbinary(max)", "0x", "BLOB", ""),
    ("image", "0xff", "BLOB", r"\xFF"),
    ("xml", "N'<a>語</a>'", "VARCHAR", "<a>語</a>"),
    ("hierarchyid", "'/1/2/'", "VARCHAR", "/1/2/"),
    ("geometry", "'POINT (1 2)'", "VARCHAR", "POINT (1 2)"),
    ("geography", "'POINT (3 4)'", "VARCHAR", "POINT (3 4)"),
    ("sql_variant", "N'語'", "VARCHAR", "語"),
    ("sql_variant", "1.2345678901234567e0", "VARCHAR", "1.2345678901234567"),
    ("sql_variant", "CONVERT(money, 922337203685477.5807)", "VARCHAR", "922337203685477.5807"),
    ("sql_variant", "CONVERT(datetime, '2024-01-02T03:04:05.007')", "VARCHAR", "2024-01-02T03:04:05.007"),
    ("sql_variant", "0x0102", "VARCHAR", "0102"),
];

#[tokio::test]
async fn every_type_arrives_the_same_by_load_and_by_change() {
    let database = Database::new(true).await;
    let columns: Vec<_> = VALUES.iter().enumerate().map(|(index, (ty, ..))| format!("c{index} {ty} NULL")).collect();
    database.track("t", &format!("id int PRIMARY KEY, {}", columns.join(", "))).await;
    let literals = VALUES.iter().map(|(_, literal, ..)| *literal).collect::<Vec<_>>().join(", ");
    let insert = async |id: i32| {
        database
            .run(&[
                &format!("INSERT INTO t VALUES ({id}, {literals})"),
                &format!("INSERT INTO t (id) VALUES ({id} + 1)"),
            ])
            .await;
    };
    insert(1).await;
    let harness = database.synced().await;
    insert(3).await;
    harness.sync().await;
    for (index, (declared, _, ty, text)) in VALUES.iter().enumerate() {
        let column = format!("c{index}");
        let shown = if ty.ends_with("ZONE") {
            format!("timezone('UTC', {column}) || '+00'")
        } else {
            format!("{column}::text")
        };
        let found = harness.rows(&format!("SELECT typeof({column}), {shown} FROM copy.t ORDER BY id")).await;
        assert_eq!(found, format!("{ty}|{text}; {ty}|null; {ty}|{text}; {ty}|null"), "{declared}");
    }
}

#[tokio::test]
async fn a_seventh_digit_widens_its_column_and_is_not_rounded() {
    let database = Database::new(true).await;
    database.track("t", "id int PRIMARY KEY, moment datetime2").await;
    database.run(&["INSERT INTO t VALUES (1, '2024-01-01T00:00:10.5')"]).await;
    let harness = database.synced().await;
    database.run(&["INSERT INTO t VALUES (2, '2024-01-01T00:00:10.1234567'), (3, '2024-01-01T00:00:10')"]).await;
    harness.sync().await;
    assert_eq!(
        harness.rows("SELECT moment FROM copy.t ORDER BY id").await,
        "2024-01-01T00:00:10.5; 2024-01-01T00:00:10.1234567; 2024-01-01T00:00:10"
    );
}

#[tokio::test]
async fn a_key_that_has_widened_still_finds_its_rows() {
    let database = Database::new(true).await;
    database.track("t", "k datetimeoffset PRIMARY KEY, n int").await;
    database.run(&["INSERT INTO t VALUES ('2024-01-01T00:00:10.5Z', 1), ('2024-01-01T00:00:20Z', 2)"]).await;
    let harness = database.synced().await;
    for change in [
        "INSERT INTO t VALUES ('2024-01-01T00:00:30.0000001Z', 3)",
        "DELETE FROM t WHERE n = 1",
        "UPDATE t SET n = n * 10",
    ] {
        database.run(&[change]).await;
        harness.sync().await;
    }
    assert_eq!(harness.rows("SELECT n FROM copy.t ORDER BY k").await, "20; 30");
}

#[tokio::test]
async fn large_values_are_whole_and_broken_text_is_announced() {
    let database = Database::new(true).await;
    database.track("t", "id int PRIMARY KEY, a varchar(max), b nvarchar(max), c nvarchar(9), stamp rowversion").await;
    let large = "REPLICATE(CONVERT(nvarchar(max), N'ab'), 100000)";
    database
        .run(&[&format!("INSERT INTO t (id, a, b, c) VALUES (1, {large}, {large}, CONVERT(nvarchar(9), 0x61003dd8))")])
        .await;
    let harness = database.synced().await;
    assert_eq!(
        harness.rows("SELECT length(a), length(b), c, octet_length(stamp) FROM copy.t").await,
        "200000|200000|a\u{fffd}|8"
    );
    assert_eq!(harness.events(Kind::ValueReplaced)[0].column.as_deref(), Some("c"));
}

/// More rows than the first slice of a load, or of a poll without a snapshot, so that a key is sent back.
const ROWS: usize = 1100;

async fn slices_miss_no_row(key_columns: &str, key: &str, values: impl Fn(usize) -> String) {
    let database = Database::new(false).await;
    database.track("t", &format!("{key_columns}, n int, PRIMARY KEY ({key})")).await;
    database.insert("t", (0..ROWS).map(|n| format!("({}, {n})", values(n)))).await;
    let harness = database.synced().await;
    let summary = "SELECT count(*), count(DISTINCT n), min(n) FROM copy.t";
    assert_eq!(harness.rows(summary).await, format!("{ROWS}|{ROWS}|0"), "{key_columns}");
    database.run(&[&format!("UPDATE t SET n = n + {ROWS}")]).await;
    harness.sync().await;
    assert_eq!(harness.rows(summary).await, format!("{ROWS}|{ROWS}|{ROWS}"), "{key_columns}");
    assert_eq!(database.proxy.take_statements().iter().filter(|sql| sql.contains("SELECT TOP")).count(), 4);
}

#[tokio::test]
async fn text_keys_are_sliced_in_their_own_order() {
    // Under a SQL collation, a hyphen sorts first in varchar and counts for next to nothing in nvarchar.
    let hyphenated = |n: usize| format!("'{}{n:04}'''", if n.is_multiple_of(2) { "-" } else { "" });
    slices_miss_no_row("k varchar(9) COLLATE SQL_Latin1_General_CP1_CI_AS", "k", hyphenated).await;
    slices_miss_no_row("k nvarchar(9)", "k DESC", |n| format!("N'語{n}'")).await;
    slices_miss_no_row("k hierarchyid", "k", |n| format!("'/{n}/'")).await;
}

#[tokio::test]
async fn other_keys_are_sliced_in_their_own_order() {
    slices_miss_no_row("k uniqueidentifier", "k", |n| format!("'{n:08}-0000-0000-0000-{:012}'", ROWS - n)).await;
    slices_miss_no_row("k varbinary(9)", "k", |n| format!("0x{n:04x}01")).await;
    slices_miss_no_row("k datetime", "k", |n| format!("'2024-01-01T00:00:{:02}.{:02}7'", n / 100, n % 100)).await;
    slices_miss_no_row("k real", "k", |n| format!("{n}.1")).await;
}

#[tokio::test]
async fn composite_keys_are_sliced_in_the_order_of_their_index() {
    let columns = "a money, b bit, c datetimeoffset, d date, e time(0)";
    let values = |n: usize| {
        format!("{}.5, {}, '2024-01-01T00:00:00.{:07}+02:00', '2024-01-02', '01:02:03'", n % 3, n % 2, n / 6)
    };
    slices_miss_no_row(columns, "e, b DESC, d, a, c DESC", values).await;
}
