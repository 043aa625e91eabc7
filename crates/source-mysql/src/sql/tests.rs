use driftless_schema::{OldRows, TableName};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::shape::Shape;

fn dialect() -> Dialect {
    Dialect { database: "d".into(), is_mariadb: true, ..Dialect::default() }
}

fn table() -> Shape {
    parse_definition("CREATE TABLE t (id int PRIMARY KEY, a int, b varchar(9)) CHARSET=latin1", &dialect()).unwrap()
}

/// The columns after `ALTER TABLE t clauses`, each as `id name type`, with `!` if it was rewritten.
fn altered(clauses: &str) -> Option<String> {
    let Statement::Alter(_, alter) = parse(&format!("ALTER TABLE t {clauses}"), &dialect()) else { return None };
    let after = alter.apply(&table())?;
    let mark = |id| if after.rewritten.contains(id) { "!" } else { "" };
    let fields = after.shape.fields.iter().map(|f| format!("{} {} {}{}", f.id.0, f.name, f.kind, mark(&f.id)));
    Some(fields.collect::<Vec<_>>().join(", "))
}

fn names(names: &[&str]) -> std::collections::BTreeSet<TableName> {
    names.iter().map(|name| TableName::new("d", name)).collect()
}

#[test]
fn clauses_name_old_columns_and_place_by_new_ones() {
    let after = altered("CHANGE A b bigint, CHANGE b a text FIRST, ADD c bool AFTER b, DROP IF EXISTS x");
    assert_eq!(after.unwrap(), "3 a text, 1 id int, 2 b bigint, 4 c tinyint");
    assert_eq!(altered("DROP a, ADD a int, MODIFY b varchar(3)").unwrap(), "1 id int, 3 b varchar(3)!, 4 a int");
    assert_eq!(altered("ADD IF NOT EXISTS a text").unwrap(), "1 id int, 2 a int, 3 b varchar(9)");
}

#[test]
fn comments_and_strings_are_not_clauses() {
    let after =
        altered("/* DROP a, **/ ADD c int COMMENT 'x\\', DROP a' -- , DROP a\n /*!80000 , DROP b */ # , DROP a");
    assert_eq!(after.unwrap(), "1 id int, 2 a int, 4 c int");
    assert_eq!(parse("CREATE DEFINER=`u`@`%` PROCEDURE p() BEGIN DROP TABLE t; END", &dialect()), Statement::Harmless);
    assert_eq!(parse("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`", &dialect()), Statement::Harmless);
}

#[test]
fn nothing_is_guessed() {
    for clauses in ["ADD c int SPARKLY", "SHUFFLE", "DROP x", "ADD a int", "ADD c int AFTER x", "ADD SYSTEM VERSIONING"]
    {
        assert_eq!(altered(clauses), None, "{clauses}");
    }
    let unclear = parse("SET STATEMENT x = 1 FOR ALTER TABLE t CONVERT TABLE u TO PARTITION p", &dialect());
    assert!(matches!(unclear, Statement::Unclear(tables) if tables.is_superset(&names(&["t", "u"]))));
}

#[test]
fn old_rows_are_told_only_where_certain() {
    let old_rows = |clauses: &str| {
        let Statement::Alter(_, alter) = parse(&format!("ALTER TABLE t ADD c {clauses}"), &dialect()) else {
            panic!("{clauses}")
        };
        alter.apply(&table()).unwrap().old_rows.into_values().next()
    };
    assert_eq!(old_rows("int"), Some(OldRows::Null));
    assert_eq!(old_rows("int NOT NULL DEFAULT -07"), Some(OldRows::Constant("-7".into())));
    for unsure in [
        "int NOT NULL",
        "int DEFAULT 1.5",
        "int DEFAULT 1e-2",
        "int DEFAULT 0x10",
        "int DEFAULT (a + 1)",
        "int AS (a)",
        "char(4) DEFAULT 'a' 'b'",
        "timestamp",
        "datetime(3) DEFAULT now(3) ON UPDATE now(3)",
        "int DEFAULT 1, ALTER c SET DEFAULT 2",
    ] {
        assert_eq!(old_rows(unsure), None, "{unsure}");
    }
}

#[test]
fn an_insert_writes_only_its_target_and_what_it_calls() {
    let Statement::Write(written) = parse("REPLACE INTO sums SELECT f(a) FROM t", &dialect()) else { panic!() };
    assert_eq!(written, names(&["f", "sums"]));
}

const WORDS: &[&str] = &[
    "ALTER TABLE t",
    "CREATE TABLE t",
    "ADD",
    "DROP",
    "CHANGE",
    "MODIFY",
    "RENAME",
    "PRIMARY KEY",
    "a",
    "b",
    "int",
    "text",
    "enum",
    "decimal",
    "DEFAULT",
    "AFTER",
    "CONVERT TO CHARSET",
    "REFERENCES",
    "ON",
    "(",
    ")",
    ",",
    ".",
    "=",
    "-",
    "'",
    "`",
    "/*!",
    "*/",
    "255",
    "4294967295",
    "XA",
    "é",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_alter_that_is_followed_leaves_a_sound_table(words in proptest::collection::vec(proptest::sample::select(WORDS), 1..9)) {
        for sql in [words.join(" "), format!("ALTER TABLE t {}", words.join(" "))] {
            if let Statement::Alter(_, alter) = parse(&sql, &dialect()) && let Some(after) = alter.apply(&table()) {
                prop_assert!(after.shape.key.iter().all(|id| after.shape.field(*id).is_some()), "{sql}");
            }
        }
    }
}
