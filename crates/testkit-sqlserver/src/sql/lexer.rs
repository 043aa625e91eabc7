//! Splits T-SQL into tokens.

use crate::error::{Result, fail, unknown};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, a bare name or a `@variable`.
    Word(String),
    Quoted(String),
    Number(String),
    Binary(Vec<u8>),
    Text {
        text: String,
        is_unicode: bool,
    },
    Symbol(&'static str),
}

const SYMBOLS: [&str; 16] = ["<>", "<=", ">=", "::", "<", ">", "=", "(", ")", ",", ".", ";", "+", "-", "*", "%"];

pub fn tokens(mut sql: &str) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        sql = sql.trim_start();
        let Some(first) = sql.chars().next() else { return Ok(tokens) };
        let token = match first {
            '-' if sql.starts_with("--") => {
                take_while(&mut sql, |c| c != '\n');
                continue;
            }
            '[' => Token::Quoted(delimited(&mut sql, 1, ']')?),
            '"' => Token::Quoted(delimited(&mut sql, 1, '"')?),
            '\'' => Token::Text { text: delimited(&mut sql, 1, '\'')?, is_unicode: false },
            'N' if sql.starts_with("N'") => Token::Text { text: delimited(&mut sql, 2, '\'')?, is_unicode: true },
            '0' if sql.starts_with("0x") => match hex::decode(&take_while(&mut sql, char::is_alphanumeric)[2..]) {
                Ok(bytes) => Token::Binary(bytes),
                Err(_) => return unknown("this binary literal"),
            },
            '0'..='9' => {
                let mut number = take_while(&mut sql, |c| c.is_ascii_digit() || matches!(c, '.' | 'e')).to_owned();
                if number.ends_with('e') {
                    number += take_while(&mut sql, |c| c.is_ascii_digit() || c == '-');
                }
                Token::Number(number)
            }
            _ if is_in_word(first) => Token::Word(take_while(&mut sql, is_in_word).to_owned()),
            _ => {
                let Some(symbol) = SYMBOLS.into_iter().find(|symbol| sql.starts_with(symbol)) else {
                    return unknown(format!("the character {first}"));
                };
                sql = &sql[symbol.len()..];
                Token::Symbol(symbol)
            }
        };
        tokens.push(token);
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '@')
}

fn take_while<'a>(sql: &mut &'a str, belongs: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *sql) = sql.split_at(sql.find(|c| !belongs(c)).unwrap_or(sql.len()));
    taken
}

/// The text up to `close`, which stands for itself when doubled.
fn delimited(sql: &mut &str, opener_length: usize, close: char) -> Result<String> {
    let (mut rest, mut text) = (&sql[opener_length..], String::new());
    while let Some((part, after)) = rest.split_once(close) {
        text += part;
        let Some(after) = after.strip_prefix(close) else {
            *sql = after;
            return Ok(text);
        };
        text.push(close);
        rest = after;
    }
    fail(105, "Unclosed quotation mark.")
}
