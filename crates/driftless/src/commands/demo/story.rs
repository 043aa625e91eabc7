//! What happens to the shop, step by step.

pub struct Step {
    pub title: &'static str,
    pub explanation: &'static str,
    /// Run in the shop as one transaction.
    pub statements: &'static [&'static str],
    pub ends_with: Sign,
    /// The warehouse's table to show afterwards.
    pub table: &'static str,
}

/// How the demo can tell that the daemon has followed a step.
pub enum Sign {
    /// It has logged all of these.
    Events(&'static [&'static str]),
    /// This query on the warehouse finds a row.
    Row(&'static str),
}

pub const SHOP: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, phone INTEGER, fax TEXT);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, item TEXT, total DECIMAL(8,2), state TEXT);
    INSERT INTO customers VALUES (1, 'Ada', 5550100, '555-0190'), (2, 'Ben', 5550101, '555-0191');
    INSERT INTO orders VALUES (1, 1, 'kettle', 39.90, 'paid'), (2, 2, 'teapot', 24.50, 'new'), (3, 1, 'mug', 8, 'new');
";

pub const CONFIG: &str = "\
sinks:
  warehouse: { type: duckdb, path: warehouse.duckdb }

sources:
  shop:
    type: sqlite
    path: shop.db
    interval: 200ms # between looks for new rows and columns; the default is 10s
";

pub const STEPS: &[Step] = &[
    Step {
        title: "The first load",
        explanation: "The daemon finds the shop's two tables, creates them in the warehouse and copies their rows.",
        statements: &[],
        ends_with: Sign::Events(&["load_done", "load_done"]),
        table: "orders",
    },
    Step {
        title: "Rows change",
        explanation: "From here on, only the rows that changed are read. Inserts, updates and deletes all arrive.",
        statements: &[
            "INSERT INTO orders VALUES (4, 2, 'tray', 15.00, 'new')",
            "UPDATE orders SET state = 'paid' WHERE id = 2",
            "DELETE FROM orders WHERE id = 3",
        ],
        ends_with: Sign::Row("SELECT 1 FROM shop.orders WHERE id = 4"),
        table: "orders",
    },
    Step {
        title: "A column is added, and stays pending",
        explanation: "A default is no change of data. Driftless sees the column at once and says so, but leaves the \
                      warehouse's table alone until a row really changes.",
        statements: &["ALTER TABLE orders ADD COLUMN gift_wrap BOOLEAN NOT NULL DEFAULT 0"],
        ends_with: Sign::Events(&["column_pending"]),
        table: "orders",
    },
    Step {
        title: "A row changes, and the column lands",
        explanation: "Now the column is added, and the older rows get the value that they have in the shop.",
        statements: &["UPDATE orders SET gift_wrap = 1 WHERE id = 4"],
        ends_with: Sign::Events(&["column_added", "backfill_done"]),
        table: "orders",
    },
    Step {
        title: "A value outgrows its type",
        explanation: "phone is an integer column, but SQLite takes this text. The warehouse's column widens to hold \
                      it, so the load does not fail and the value is not lost.",
        statements: &["INSERT INTO customers VALUES (3, 'Chloe', '+44 20 7946 0958', '555-0192')"],
        ends_with: Sign::Events(&["type_widened", "backfill_done"]),
        table: "customers",
    },
    Step {
        title: "A column is renamed",
        explanation: "The new name is added and filled. The old one stays, so that queries which use it still run; \
                      it is NULL in the rows that change from now on.",
        statements: &[
            "ALTER TABLE orders RENAME COLUMN state TO status",
            "UPDATE orders SET status = 'shipped' WHERE id = 1",
        ],
        ends_with: Sign::Events(&["column_renamed"]),
        table: "orders",
    },
    Step {
        title: "A column is dropped",
        explanation: "The warehouse keeps the column and its values. New rows have NULL there.",
        statements: &["ALTER TABLE customers DROP COLUMN fax", "INSERT INTO customers VALUES (4, 'Dev', 5550103)"],
        ends_with: Sign::Events(&["column_dropped"]),
        table: "customers",
    },
];
