//! Every type and character set, by a read and by the log.

use driftless_engine::Kind;
use driftless_testkit::source_suite::SourceFixture;

use crate::database::{Database, resyncs};

/// A type, and for each of some values its literal and what the sink shows.
type Case<'a> = (&'a str, &'a [(&'a str, &'a str)]);

/// Loads a table with a column for each case, writes the same rows again through the log, has them fetched, and checks all.
async fn check(database: &Database, cases: &[Case<'_>]) {
    let columns: Vec<_> = cases.iter().enumerate().map(|(n, (ty, _))| format!("c{n} {ty} NULL")).collect();
    let depth = cases.iter().map(|(_, values)| values.len()).max().unwrap();
    let insert = |table: &str, first: usize| {
        let cells = |row: usize| cases.iter().map(move |(_, values)| values.get(row).map_or("NULL", |value| value.0));
        let rows = (0..depth).map(|row| format!("({}, {})", first + row, cells(row).collect::<Vec<_>>().join(", ")));
        format!("INSERT INTO {table} VALUES {}", rows.collect::<Vec<_>>().join(", "))
    };
    let create =
        format!("SET sql_mode = 'ALLOW_INVALID_DATES'; CREATE TABLE t (id int PRIMARY KEY, {})", columns.join(", "));
    // In `altered`, the columns are known only by the DDL in the log.
    let harness =
        database.load(&format!("{create}; CREATE TABLE altered (id int PRIMARY KEY); {}", insert("t", 0))).await;
    let alter = format!("ALTER TABLE altered ADD ({})", columns.join(", "));
    database.change(&harness, &format!("{}; {alter}; {}", insert("t", 100), insert("altered", 0))).await;
    // A minimal image has none of the cells, so these rows are fetched.
    let moved = "SET binlog_row_image = MINIMAL; UPDATE t SET id = id + 100 WHERE id >= 200";
    database.change(&harness, &format!("{}; {moved}", insert("t", 200))).await;
    for (n, (ty, values)) in cases.iter().enumerate() {
        let expected = values.iter().map(|value| value.1).collect::<Vec<_>>().join("; ");
        let is_instant = ty.starts_with("timestamp");
        let cell = if is_instant { format!("epoch_us(c{n})") } else { format!("CAST(c{n} AS varchar)") };
        for (table, first) in [("t", 0), ("t", 100), ("t", 300), ("altered", 0)] {
            let sql = format!(
                "SELECT {cell} FROM copy.{table} WHERE id - {first} BETWEEN 0 AND {} ORDER BY id",
                values.len() - 1
            );
            assert_eq!(harness.rows(&sql).await, expected, "{ty} in {table} from {first}");
        }
    }
    assert_eq!(resyncs(&harness), [""; 0]);
}

const fn same(text: &str) -> (&str, &str) {
    (text, text)
}

#[tokio::test(flavor = "multi_thread")]
async fn numbers() {
    let wide = "-12345678901234567890123456789012345.123456789012345678901234567891";
    let cases: &[Case] = &[
        ("tinyint", &[same("-128"), same("127")]),
        ("tinyint unsigned", &[same("255")]),
        ("bool", &[same("5")]),
        ("smallint unsigned", &[same("65535")]),
        ("mediumint", &[same("-1"), same("-8388608")]),
        ("mediumint unsigned", &[same("16777215")]),
        ("int(5) zerofill", &[same("4294967295"), same("7")]),
        ("bigint", &[same("-9223372036854775808")]),
        ("bigint unsigned", &[same("18446744073709551615")]),
        ("decimal", &[same("-9999999999")]),
        ("decimal(18,9)", &[same("-1.000000001"), same("999999999.999999999"), ("0", "0.000000000")]),
        ("decimal(6,2) zerofill", &[same("1.50")]),
        ("decimal(38,0)", &[same("-99999999999999999999999999999999999999")]),
        ("decimal(65,30)", &[same(wide), ("0.5", "0.500000000000000000000000000000")]),
        ("decimal(50,0) zerofill", &[same("0"), same("100")]),
        ("float", &[same("1.2345678"), ("16777216", "16777216.0")]),
        ("float(7,2)", &[("1.256", "1.26")]),
        ("float(30)", &[same("0.1234567890123")]),
        ("double precision", &[("1.7976931348623157e308", "1.7976931348623157e+308"), same("-0.1")]),
        ("bit", &[("1", "true"), ("0", "false")]),
        ("bit(12)", &[same("2561")]),
        ("bit(64)", &[same("18446744073709551615")]),
        ("year", &[same("0"), same("1901"), same("2155")]),
    ];
    check(&Database::create().await, cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn times() {
    let cases: &[Case] = &[
        (
            "date",
            &[
                ("'9999-12-31'", "9999-12-31"),
                ("'0000-00-00'", "null"),
                ("'2024-02-31'", "null"),
                ("'2024-00-01'", "null"),
            ],
        ),
        ("datetime", &[("'1000-01-01 00:00:01'", "1000-01-01 00:00:01"), ("'0000-00-00 00:00:00'", "null")]),
        ("datetime(1)", &[("'1969-12-31 23:59:59.9'", "1969-12-31 23:59:59.9")]),
        ("datetime(4)", &[("'2024-02-29 12:00:00.0001'", "2024-02-29 12:00:00.0001")]),
        ("datetime(6)", &[("'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999")]),
        ("timestamp", &[("'1970-01-01 00:00:01'", "1000000"), ("'0000-00-00 00:00:00'", "null")]),
        ("timestamp(3)", &[("'2038-01-19 03:14:07.999'", "2147483647999000")]),
        ("time", &[("'-838:59:59'", "-838:59:59"), ("'00:00:00'", "00:00:00")]),
        (
            "time(2)",
            &[("'-00:00:00.01'", "-00:00:00.01"), ("'-01:00:01.99'", "-01:00:01.99"), ("'-00:00:02'", "-00:00:02")],
        ),
        ("time(4)", &[("'-00:00:01.0001'", "-00:00:01.0001"), ("'100:00:01.5'", "100:00:01.5")]),
        ("time(6)", &[("'-16:08:04.010123'", "-16:08:04.010123")]),
    ];
    check(&Database::create().await, cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn strings() {
    let members = format!("set({})", (0..64).map(|n| format!("'m{n}'")).collect::<Vec<_>>().join(", "));
    let labels = format!("enum({})", (0..300).map(|n| format!("'l{n}'")).collect::<Vec<_>>().join(", "));
    let point = r"\x00\x00\x00\x00\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\xF0?\x00\x00\x00\x00\x00\x00\x00@";
    let cases: &[Case] = &[
        ("char(3)", &[("'a  '", "a"), ("''", "")]),
        ("char(255)", &[("'😀'", "😀")]),
        ("national varchar(90)", &[("'é '", "é ")]),
        ("tinytext", &[("'a'", "a")]),
        ("text(20000)", &[("'b'", "b")]),
        ("longtext", &[("'c'", "c")]),
        ("binary(3)", &[("x'0100'", r"\x01\x00\x00"), ("'a  '", "a  ")]),
        ("char(2) CHARACTER SET binary", &[("x'ff'", r"\xFF\x00")]),
        ("varbinary(300)", &[("x'00ff00'", r"\x00\xFF\x00")]),
        ("mediumblob", &[("x'80'", r"\x80")]),
        (r"enum('it''s', 'a\\b', 'x,y ', '')", &[("1", "it's"), ("2", r"a\b"), ("3", "x,y"), ("'invalid'", "")]),
        ("enum('é', 'ü') CHARACTER SET latin1", &[("2", "ü")]),
        (&labels, &[("300", "l299")]),
        (&members, &[("'m63,m0'", "m0,m63"), ("''", "")]),
        ("point", &[("Point(1, 2)", point)]),
    ];
    check(&Database::create().await, cases).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_types_of_this_server_alone() {
    let database = Database::create().await;
    let uuid = |text: &'static str| (text, text.trim_matches('\''));
    let mariadb: &[Case] = &[
        ("json", &[(r#"'{"a":1}'"#, r#"{"a":1}"#)]),
        ("uuid", &[uuid("'123e4567-e89b-12d3-a456-426655440000'"), uuid("'f47ac10b-58cc-4372-a567-0e02b2c3d400'")]),
        ("inet4", &[uuid("'192.0.2.0'")]),
        (
            "inet6",
            &["'::'", "'::1'", "'::192.0.2.1'", "'::ffff:192.0.2.1'", "'1::2:3:4:5:6:7'", "'1::2:0:0:3:4'", "'1::'"]
                .map(uuid),
        ),
        ("varchar(400) COMPRESSED", &[("repeat('a', 300)", &"a".repeat(300))]),
        ("blob COMPRESSED", &[("'b'", "b")]),
    ];
    let numbers = "[1, -1, 40000, 70000, -3000000000, 18446744073709551615, 1.0, 0.1, 1e15, 1e-16, 0.0000001, 1.5e300]";
    let large = format!(r#"{{"k": "{}", "n": [70000, true, null]}}"#, "x".repeat(70_000));
    let opaque = "json_array(1.50, DATE '2024-01-02', TIME '-10:00:01.5', TIMESTAMP '2024-01-02 03:04:05')";
    let mysql: &[Case] = &[
        (
            "json",
            &[
                (r#"'{"b":{},"aa":["\\u0001\\n\\"é/",[]]}'"#, r#"{"b": {}, "aa": ["\u0001\n\"é/", []]}"#),
                (&format!("'{numbers}'"), numbers),
                (&format!("'{large}'"), &large),
                (opaque, r#"[1.50, "2024-01-02", "-10:00:01.500000", "2024-01-02 03:04:05.000000"]"#),
                ("'false'", "false"),
            ],
        ),
        ("json", &[("json_array(x'ff')", r#"["base64:type15:/w=="]"#)]),
    ];
    check(&database, if database.is_mariadb { mariadb } else { mysql }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_character_set() {
    let database = Database::create().await;
    let sql = "SELECT character_set_name FROM information_schema.character_sets WHERE character_set_name <> 'binary'";
    let charsets: Vec<_> = database.rows(sql).await.split("; ").map(str::to_owned).collect();
    let list = |each: &dyn Fn(&String) -> String| charsets.iter().map(each).collect::<Vec<_>>().join(", ");
    let columns = list(&|charset| format!("c_{charset} char(40) CHARACTER SET {charset}"));
    let insert = |id: u32, text: &str| {
        format!("INSERT INTO t VALUES ({id}, {})", list(&|cs| format!("CONVERT('{text}' USING {cs})")))
    };
    let rows = |first: u32| {
        let texts = [r"é€ß Ж中あ한 กאΩ😀〜‖ǅ\\~", r"plain \\~[]@`", r"é\0é\0", ""];
        (first..).zip(texts).map(|(id, text)| insert(id, text)).collect::<Vec<_>>().join("; ")
    };
    let harness =
        database.load(&format!("SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, {columns}); {}", rows(0))).await;
    database.change(&harness, &rows(10)).await;
    assert!(charsets.len() > 35);
    for charset in &charsets {
        database.assert_equal(&harness, &format!("id, c_{charset}"), "t").await;
    }
    assert_eq!(resyncs(&harness), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn generated_invisible_and_hidden_columns() {
    let database = Database::create().await;
    let index = database.either("UNIQUE (note)", "INDEX ((n + 1))");
    let columns =
        format!("n int, v int AS (n * 2) VIRTUAL, s int AS (n * 3) STORED, h int INVISIBLE, note text, {index}");
    let harness = database
        .load(&format!("CREATE TABLE t (id int PRIMARY KEY, {columns}); CREATE TABLE k (id int, {columns})"))
        .await;
    for table in ["t", "k"] {
        let insert = format!("INSERT INTO {table} (id, n, h) VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3)");
        database.change(&harness, &insert).await;
        database
            .change(&harness, &format!("UPDATE {table} SET n = 5 WHERE id = 1; UPDATE {table} SET h = 9 WHERE id = 2"))
            .await;
        database.change(&harness, &format!("DELETE FROM {table} WHERE id = 3")).await;
        database.assert_equal(&harness, "id, n, v, s, h", table).await;
    }
    assert_eq!(resyncs(&harness), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn zero_dates_are_announced_and_hold_a_table_whose_key_has_one() {
    let (database, harness) =
        Database::loaded("CREATE TABLE t (id int PRIMARY KEY, d date); CREATE TABLE k (d date PRIMARY KEY)").await;
    database
        .execute("SET sql_mode = ''; INSERT INTO t VALUES (1, '0000-00-00'); INSERT INTO k VALUES ('0000-00-00')")
        .await;
    assert_eq!(harness.try_sync().await.unwrap().held.len(), 1);
    assert!(harness.events(Kind::TableHeld)[0].message.contains("key column d has a zero date"));
    assert_eq!(harness.events(Kind::ValueReplaced).len(), 1);
    assert_eq!(harness.rows("SELECT id, d FROM copy.t").await, "1|null");
}

#[tokio::test(flavor = "multi_thread")]
async fn full_metadata_shows_a_swap_of_names_that_was_not_logged() {
    let database = Database::alone().await;
    let harness =
        database.load("CREATE TABLE t (id int PRIMARY KEY, a int, b int, e enum('x', 'y'), s set('p', 'q'))").await;
    database.execute("SET GLOBAL binlog_row_metadata = FULL").await;
    database.change(&harness, "INSERT INTO t VALUES (1, 1, 2, 'y', 'p,q')").await;
    let before = resyncs(&harness);
    let unlogged = |ddl: &str| format!("SET sql_log_bin = 0; ALTER TABLE t MODIFY {ddl}; SET sql_log_bin = 1");
    let (there, back) = (unlogged("a int AFTER b"), unlogged("a int AFTER id"));
    database.execute(&format!("{there}; INSERT INTO t (id, a, b) VALUES (2, 1, 2); {back}")).await;
    database.change(&harness, "SET GLOBAL binlog_row_metadata = DEFAULT").await;
    database.assert_equal(&harness, "id, a, b, e, s", "t").await;
    assert_eq!((before.len(), resyncs(&harness).len()), (0, 1));
}
