//! The tokens of a reply.

use super::packets::{PACKET_BYTES, put_counted, put_number, put_text};
use super::values::{COLLATION_BYTES, Format};
use crate::error::{Result, SqlError};
use crate::model::query::Rows;

const RETURN_STATUS: u8 = 0x79;
const COLUMNS: u8 = 0x81;
const ERROR: u8 = 0xaa;
const LOGIN_ACK: u8 = 0xad;
const FEATURE_ACK: u8 = 0xae;
const ROW: u8 = 0xd1;
const ROW_WITH_NULL_BITMAP: u8 = 0xd2;
const ENVIRONMENT: u8 = 0xe3;
const DONE: u8 = 0xfd;
const DONE_PROCEDURE: u8 = 0xfe;
const DONE_IN_PROCEDURE: u8 = 0xff;

const MORE: u8 = 0x01;
const FAILED: u8 = 0x02;
const COUNTED: u8 = 0x10;

const TRANSACTION: [u8; 8] = [1, 0, 0, 0, 0x33, 0, 0, 0];

pub struct Reply {
    out: Vec<u8>,
    is_procedure: bool,
    /// The row count of the last statement. Its DONE token must say whether more follows, so it waits.
    unreported: Option<Option<usize>>,
}

impl Reply {
    pub fn new(is_procedure: bool) -> Self {
        Self { out: Vec::new(), is_procedure, unreported: None }
    }

    fn token(&mut self, token: u8, fill: impl FnOnce(&mut Vec<u8>)) {
        self.continues();
        let mut body = Vec::new();
        fill(&mut body);
        self.out.push(token);
        put_counted(&mut self.out, 2, &body);
    }

    fn done(&mut self, token: u8, status: u8, rows: Option<usize>) {
        self.out.extend([token, status | rows.map_or(0, |_| COUNTED), 0, 0, 0]);
        put_number(&mut self.out, 8, rows.unwrap_or(0) as i128);
    }

    fn continues(&mut self) {
        if let Some(rows) = self.unreported.take() {
            self.done(if self.is_procedure { DONE_IN_PROCEDURE } else { DONE }, MORE, rows);
        }
    }

    pub fn logged_in(&mut self, database: &str, by_token: bool) {
        for (change, value) in [(1, database), (4, &PACKET_BYTES.to_string())] {
            self.token(ENVIRONMENT, |body| {
                body.push(change);
                put_text(body, 1, value);
                put_text(body, 1, value);
            });
        }
        self.token(ENVIRONMENT, |body| body.extend([&[7, 5][..], &COLLATION_BYTES, &[0]].concat()));
        self.token(LOGIN_ACK, |body| {
            body.extend([1, 0x74, 0, 0, 4]);
            put_text(body, 1, "Driftless test server");
            body.extend([16, 0, 3, 232]);
        });
        if by_token {
            self.out.extend([FEATURE_ACK, 2, 0, 0, 0, 0, 0xff]);
        }
    }

    pub fn redirect(&mut self, host: &str, port: u16) {
        let mut route = [&[0][..], &port.to_le_bytes()].concat();
        put_text(&mut route, 2, host);
        self.token(ENVIRONMENT, |body| {
            body.push(20);
            put_counted(body, 2, &route);
            body.extend([0, 0]);
        });
    }

    pub fn transaction(&mut self, began: bool, committed: bool) {
        self.token(ENVIRONMENT, |body| match began {
            true => body.extend([&[8, 8][..], &TRANSACTION, &[0]].concat()),
            false => body.extend([&[if committed { 9 } else { 10 }, 0, 8][..], &TRANSACTION].concat()),
        });
    }

    pub fn statement(&mut self, result: Option<&Rows>) -> Result<()> {
        self.continues();
        if let Some(Rows { fields, rows }) = result {
            let formats = fields.iter().map(|field| Format::of(field.ty)).collect::<Result<Vec<_>>>()?;
            self.out.push(COLUMNS);
            put_number(&mut self.out, 2, fields.len() as i128);
            for (field, format) in fields.iter().zip(&formats) {
                let (user_type, is_nullable) = ([0; 4], [1, 0]);
                self.out.extend([&user_type[..], &is_nullable, &format.description()].concat());
                put_text(&mut self.out, 1, &field.name);
            }
            for row in rows {
                let cells = formats.iter().zip(row.iter()).map(|(format, value)| format.encode(value));
                self.row(&cells.collect::<Result<Vec<_>>>()?);
            }
        }
        self.unreported = Some(result.map(|result| result.rows.len()));
        Ok(())
    }

    fn row(&mut self, cells: &[Option<Vec<u8>>]) {
        if cells.contains(&None) {
            let bits =
                |cells: &[Option<_>]| cells.iter().rev().fold(0, |bits, cell| bits << 1 | u8::from(cell.is_none()));
            self.out.push(ROW_WITH_NULL_BITMAP);
            self.out.extend(cells.chunks(8).map(bits));
        } else {
            self.out.push(ROW);
        }
        cells.iter().flatten().for_each(|cell| self.out.extend(cell));
    }

    pub fn finish(mut self, error: Option<SqlError>) -> Vec<u8> {
        if let Some(error) = &error {
            self.token(ERROR, |body| {
                let (state, severity, server_and_procedure, line) = (1, 16, [0, 0], [1, 0, 0, 0]);
                put_number(body, 4, error.number.into());
                body.extend([state, severity]);
                put_text(body, 2, &error.message.chars().take(2000).collect::<String>());
                body.extend([&server_and_procedure[..], &line].concat());
            });
        }
        let status = error.map_or(0, |_| FAILED);
        if self.is_procedure {
            self.continues();
            self.out.extend([RETURN_STATUS, 0, 0, 0, 0]);
            self.done(DONE_PROCEDURE, status, None);
        } else {
            self.done(DONE, status, self.unreported.flatten());
        }
        self.out
    }
}
