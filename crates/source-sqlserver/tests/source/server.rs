//! The server itself, through FreeTDS's `tsql`, which shares no code with the driver or the model. Run against a real
//! server, these show whether the model has the documented behaviour right.

use std::io::Write;
use std::process::{Command, Stdio};

use driftless_testkit_sqlserver::UNKNOWN;

use crate::fixture::Database;

/// The rows of all batches as `1|a; 2|NULL`, then the number of each error.
fn tsql(database: &Database, batches: &[&str]) -> String {
    let ((host, port), (user, password)) =
        (database.address.rsplit_once(':').unwrap(), database.administrator.split_once(':').unwrap());
    let mut settings = tempfile::NamedTempFile::new().unwrap();
    let encoding = "client charset = UTF-8\ntext size = 2147483647";
    writeln!(settings, "[test]\nhost = {host}\nport = {port}\ntds version = 7.4\nencryption = require\n{encoding}")
        .unwrap();
    let mut child = Command::new("tsql")
        .args(["-S", "test", "-U", user, "-P", password, "-D", &database.name, "-o", "fhq", "-t", "|"])
        .env("FREETDSCONF", settings.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("tsql is missing: run the tests through scripts/test");
    write!(child.stdin.take().unwrap(), "{}\ngo\n", batches.join("\ngo\n")).unwrap();
    let output = child.wait_with_output().unwrap();
    let (rows, messages) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success(), "{messages}");
    let errors = messages.lines().filter_map(|line| line.strip_prefix("Msg ")?.split(' ').next());
    rows.lines().chain(errors).collect::<Vec<_>>().join("; ")
}

async fn tracked() -> Database {
    let database = Database::new(true).await;
    database.track("t", "id int PRIMARY KEY, n int").await;
    database.run(&["INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)"]).await;
    database
}

#[tokio::test]
async fn changetable_gives_the_net_change_of_each_key() {
    let since = |version| {
        format!(
            "SELECT id, SYS_CHANGE_OPERATION, SYS_CHANGE_VERSION FROM CHANGETABLE(CHANGES t, {version}) AS c ORDER BY id"
        )
    };
    let database = tracked().await;
    let history = [
        "INSERT INTO t VALUES (4, 0), (5, 0)",
        "BEGIN TRANSACTION; UPDATE t SET n = 1 WHERE id = 4; DELETE FROM t WHERE id IN (1, 5); COMMIT",
        "BEGIN TRANSACTION; DELETE FROM t; ROLLBACK",
        "UPDATE t SET n = 1 WHERE id = 99",
        "INSERT INTO t VALUES (1, 0)",
        "UPDATE t SET id = 6 WHERE id = 2",
    ];
    assert_eq!(tsql(&database, &history), "");
    assert_eq!(tsql(&database, &[&since(1)]), "1|U|4; 2|D|5; 4|I|3; 5|D|3; 6|I|5");
    assert_eq!(tsql(&database, &[&since(2), &since(5)]), "1|U|4; 2|D|5; 4|U|3; 5|D|3; 6|I|5");
}

#[tokio::test]
async fn ddl_leaves_no_changes_and_truncate_uses_no_version() {
    let state = "SELECT CHANGE_TRACKING_CURRENT_VERSION(), CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID('t'))";
    let changes = "SELECT COUNT(*) FROM CHANGETABLE(CHANGES t, 1) AS c";
    let database = tracked().await;
    let ddl = ["ALTER TABLE t DROP COLUMN n", "ALTER TABLE t ADD n int NOT NULL DEFAULT 7", changes, state];
    assert_eq!(tsql(&database, &ddl), "0; 1|0");
    let ids = "SELECT name, column_id FROM sys.columns WHERE object_id = OBJECT_ID('t') ORDER BY column_id";
    assert_eq!(tsql(&database, &[ids, "TRUNCATE TABLE t", changes, state]), "id|1; n|3; 0; 1|1");
    assert_eq!(tsql(&database, &["ALTER TABLE t DISABLE CHANGE_TRACKING", state, changes]), "1|NULL; 22105");
}

#[tokio::test]
async fn another_client_reads_the_same_values() {
    let database = Database::new(true).await;
    let cases = [
        ("CONVERT(tinyint, 255)", "255"),
        ("CONVERT(bigint, -9223372036854775808)", "-9223372036854775808"),
        ("CONVERT(bit, 1)", "1"),
        ("CONVERT(decimal(38, 2), -123456789012345678901234567890.05)", "-123456789012345678901234567890.05"),
        ("CONVERT(money, -922337203685477.5808)", "-922337203685477.5808"),
        ("CONVERT(real, 0.5)", "0.5"),
        ("CONVERT(uniqueidentifier, '00112233-4455-6677-8899-aabbccddeeff')", "00112233-4455-6677-8899-AABBCCDDEEFF"),
        ("CONVERT(datetime, '1753-01-02T03:04:00')", "Jan  2 1753 03:04AM"),
        ("CONVERT(smalldatetime, '2024-01-02T15:04:00')", "Jan  2 2024 03:04PM"),
        ("CONVERT(datetime2(4), '2024-02-29T03:04:00')", "Feb 29 2024 03:04AM"),
        ("CONVERT(datetimeoffset, '2024-01-02T03:04:00+05:30')", "Jan  2 2024 03:04AM"),
        ("CONVERT(date, '9999-12-31')", "Dec 31 9999 12:00AM"),
        ("CONVERT(varchar(9), 'é')", "é"),
        ("CONVERT(varbinary(9), N'a')", "6100"),
        ("CONVERT(sql_variant, 7)", "7"),
        ("REPLICATE(CONVERT(nvarchar(max), N'語'), 9000)", &"語".repeat(9000)),
        ("NULL", "NULL"),
    ];
    let (expressions, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(tsql(&database, &[&format!("SELECT {}", expressions.join(",\n"))]), expected.join("|"));
}

/// These are invalid on purpose, so they say so to `scripts/check-tsql`.
#[tokio::test]
async fn mistakes_get_their_documented_errors() {
    let database = tracked().await;
    for (sql, number) in [
        ("SELECT id FROM CHANGETABLE(CHANGES t, 0)", "22104"),
        ("SELECT id FROM CHANGETABLE(CHANGES t, 1 + 1) AS c", "102"),
        ("SELECT n FROM CHANGETABLE(CHANGES t, 0) AS c", "207"),
        ("SELECT id FROM CHANGETABLE(CHANGES t, 0) AS c JOIN t ON t.id = c.id", "209"),
        ("SELECT id FROM missing", "208"),
        ("SELECT @undeclared", "137"),
    ] {
        assert_eq!(tsql(&database, &[&format!("{sql} -- not for the parser")]), number, "{sql}");
    }
}

#[tokio::test]
async fn the_model_refuses_what_it_does_not_know() {
    let database = Database::modelled(true).await;
    for sql in [
        "EXEC sp_who",
        "SELECT GETDATE()",
        "SELECT name FROM sys.views",
        "SET DATEFORMAT dmy",
        "SELECT 1 UNION SELECT 2",
    ] {
        assert_eq!(tsql(&database, &[sql]), UNKNOWN.to_string(), "{sql}");
    }
}
