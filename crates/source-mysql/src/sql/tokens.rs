//! Splits a statement into tokens, and walks over them.

use std::iter::Peekable;
use std::str::Chars;

use driftless_schema::TableName;

/// What decides how a statement reads.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    pub is_mariadb: bool,
    /// Whether the server takes table names in any letter case.
    pub folds_names: bool,
    pub sql_mode: u64,
    /// The session's default database.
    pub database: String,
}

impl Dialect {
    pub(super) const REAL_AS_FLOAT: u64 = 1;
    pub(super) const ANSI_QUOTES: u64 = 1 << 2;
    pub(super) const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

    pub(super) fn has(&self, mode: u64) -> bool {
        self.sql_mode & mode != 0
    }

    pub fn table_name(&self, database: &str, table: &str) -> TableName {
        match self.folds_names {
            true => TableName::new(&database.to_lowercase(), &table.to_lowercase()),
            false => TableName::new(database, table),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, a bare name or a run of digits.
    Word(String),
    Quoted(String),
    Text(String),
    Symbol(char),
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        match self {
            Self::Word(word) => word.eq_ignore_ascii_case(keyword),
            Self::Symbol(symbol) => keyword.chars().eq([*symbol]),
            _ => false,
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) | Self::Quoted(name) => Some(name),
            _ => None,
        }
    }
}

/// The inside of `/*! … */` counts as code: before it logs one that it did not run, the server blanks the `!`.
pub fn tokenize(sql: &str, dialect: &Dialect) -> Vec<Token> {
    let (mut chars, mut tokens, mut in_code_comment) = (sql.chars().peekable(), Vec::new(), false);
    let is_word = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
    let escapes = !dialect.has(Dialect::NO_BACKSLASH_ESCAPES);
    while let Some(c) = chars.next() {
        let starts_dashes = |mut ahead: Peekable<Chars>| {
            ahead.next() == Some('-') && ahead.next().is_none_or(|c| c.is_ascii_whitespace() || c.is_ascii_control())
        };
        match c {
            _ if c.is_ascii_whitespace() || c.is_ascii_control() => {}
            '#' | '-' if c == '#' || starts_dashes(chars.clone()) => drop(chars.find(|c| *c == '\n')),
            '/' if chars.next_if_eq(&'*').is_some() => {
                chars.next_if(|c| *c == 'M' && dialect.is_mariadb);
                if chars.next_if_eq(&'!').is_some() {
                    while chars.next_if(char::is_ascii_digit).is_some() {}
                    in_code_comment = true;
                } else {
                    while chars.any(|c| c == '*') && chars.next_if_eq(&'/').is_none() {}
                }
            }
            '*' if in_code_comment && chars.next_if_eq(&'/').is_some() => in_code_comment = false,
            '`' => tokens.push(Token::Quoted(quoted(&mut chars, c, false))),
            '"' if dialect.has(Dialect::ANSI_QUOTES) => tokens.push(Token::Quoted(quoted(&mut chars, c, false))),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, c, escapes))),
            _ if is_word(&c) => {
                tokens.push(Token::Word([c].into_iter().chain(std::iter::from_fn(|| chars.next_if(is_word))).collect()))
            }
            _ => tokens.push(Token::Symbol(c)),
        }
    }
    while tokens.pop_if(|last| last.is(";")).is_some() {}
    tokens
}

fn quoted(chars: &mut Peekable<Chars>, quote: char, escapes: bool) -> String {
    let mut text = String::new();
    while let Some(c) = chars.next() {
        match c {
            _ if c == quote && chars.next_if_eq(&quote).is_none() => break,
            '\\' if escapes => match chars.next() {
                Some('0') => text.push('\0'),
                Some('b') => text.push('\u{8}'),
                Some('n') => text.push('\n'),
                Some('r') => text.push('\r'),
                Some('t') => text.push('\t'),
                Some('Z') => text.push('\u{1a}'),
                Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
                other => text.extend(other),
            },
            _ => text.push(c),
        }
    }
    text
}

/// The tokens yet to be read. A method that gives `None` met something else than it expected.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a [Token],
    pub dialect: &'a Dialect,
}

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn next(&mut self) -> Option<&'a Token> {
        self.rest.split_off_first()
    }

    /// Whether the keywords of `phrase`, which spaces separate, come next.
    pub fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(index, word)| self.rest.get(index).is_some_and(|token| token.is(word)))
    }

    pub fn sees_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.sees(phrase))
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.sees(phrase);
        if found {
            self.rest = &self.rest[phrase.split(' ').count()..];
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Option<()> {
        self.eat(phrase).then_some(())
    }

    /// Moves past the next `phrase` outside parentheses, or else to the end.
    pub fn skip_past(&mut self, phrase: &str) -> bool {
        while !self.eat(phrase) {
            if self.skip().is_none() {
                return false;
            }
        }
        true
    }

    pub fn name(&mut self) -> Option<&'a str> {
        self.next()?.name()
    }

    /// The value of an option, in lower case.
    pub fn setting(&mut self) -> Option<String> {
        self.eat("=");
        match self.next()? {
            Token::Word(value) | Token::Quoted(value) | Token::Text(value) => Some(value.to_lowercase()),
            Token::Symbol(_) => None,
        }
    }

    pub fn table_name(&mut self) -> Option<TableName> {
        let first = self.name()?;
        Some(match self.eat(".") {
            true => self.dialect.table_name(first, self.name()?),
            false => self.dialect.table_name(&self.dialect.database, first),
        })
    }

    /// The inside of the parentheses that come next.
    pub fn group(&mut self) -> Option<Self> {
        self.sees("(").then_some(())?;
        let mut depth = 0usize;
        let end = self.rest.iter().position(|token| {
            depth = depth + usize::from(token.is("(")) - usize::from(token.is(")"));
            depth == 0
        })?;
        let inside = Self { rest: &self.rest[1..end], ..*self };
        self.rest = &self.rest[end + 1..];
        Some(inside)
    }

    /// Moves past one token, or one pair of parentheses.
    pub fn skip(&mut self) -> Option<()> {
        self.group().map(drop).or_else(|| self.next().map(drop))
    }

    /// The rest, split at each comma outside parentheses.
    pub fn items(mut self) -> Vec<Self> {
        let mut items = Vec::new();
        while !self.is_empty() {
            let start = self.rest;
            let comma = usize::from(self.skip_past(","));
            items.push(Self { rest: &start[..start.len() - self.rest.len() - comma], ..self });
        }
        items
    }
}
