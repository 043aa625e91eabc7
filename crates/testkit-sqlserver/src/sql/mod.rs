//! A parser for the part of T-SQL that the model knows. Anything else is refused.

pub mod ast;
mod definitions;
mod expressions;
mod lexer;
mod statements;

use ast::{Name, Statement, same};
use lexer::Token;

use crate::error::{Result, fail, unknown};

/// The reserved words that are likely to be used as names by mistake.
const RESERVED: &str = "ADD ALL ALTER AND AS BEGIN BY CASE CHECK COLUMN COMMIT CONSTRAINT CREATE CURRENT DEFAULT DELETE DESC \
    DROP ELSE END EXEC FILE FROM GRANT GROUP IF IN INDEX INNER INSERT IS JOIN KEY LEFT NOT NULL ON OR ORDER PRIMARY ROLLBACK \
    SCHEMA SELECT SET TABLE THEN TOP UNION UPDATE USER VALUES WHEN WHERE WITH";

pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    let mut parser = Parser::new(sql)?;
    let mut statements = Vec::new();
    while parser.peek().is_some() {
        if !parser.accept(";") {
            statements.push(parser.statement()?);
        }
    }
    Ok(statements)
}

/// The parts of a name that is given as a string, as in `OBJECT_ID(N'[a b].c')`.
pub fn name_parts(text: &str) -> Option<Vec<String>> {
    let mut parser = Parser::new(text).ok()?;
    let part = |parser: &mut Parser| match parser.next()? {
        Token::Word(part) | Token::Quoted(part) => Ok(part),
        _ => parser.unexpected(),
    };
    parser.separated(".", part).ok().filter(|_| parser.peek().is_none())
}

pub fn table_name(parts: &[String]) -> Option<Name> {
    match parts {
        [object] => Some(Name { schema: "dbo".into(), object: object.clone() }),
        [schema, object] => Some(Name { schema: schema.clone(), object: object.clone() }),
        _ => None,
    }
}

struct Parser {
    tokens: Vec<Token>,
    at: usize,
}

impl Parser {
    fn new(sql: &str) -> Result<Self> {
        Ok(Self { tokens: lexer::tokens(sql)?, at: 0 })
    }

    fn peek(&self) -> Option<&Token> {
        self.tokens.get(self.at)
    }

    fn next(&mut self) -> Result<Token> {
        let Some(token) = self.peek().cloned() else { return fail(102, "Incorrect syntax at the end of the batch.") };
        self.at += 1;
        Ok(token)
    }

    fn unexpected<T>(&self) -> Result<T> {
        let near = &self.tokens[self.at.saturating_sub(2)..self.tokens.len().min(self.at + 2)];
        unknown(format!("the syntax near {near:?}"))
    }

    /// Takes the words and symbols of `phrase`, if all of them come next.
    fn accept(&mut self, phrase: &str) -> bool {
        let mut at = self.at;
        for part in phrase.split(' ') {
            match self.tokens.get(at) {
                Some(Token::Word(word) | Token::Number(word)) if same(word, part) => at += 1,
                Some(Token::Symbol(symbol)) if *symbol == part => at += 1,
                _ => return false,
            }
        }
        self.at = at;
        true
    }

    fn accept_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.accept(phrase))
    }

    fn expect_any(&mut self, phrases: &[&'static str]) -> Result<&'static str> {
        self.accept_any(phrases).map_or_else(|| self.unexpected(), Ok)
    }

    fn expect(&mut self, phrase: &'static str) -> Result<()> {
        self.expect_any(&[phrase]).map(drop)
    }

    fn switch(&mut self) -> Result<bool> {
        Ok(self.expect_any(&["ON", "OFF"])? == "ON")
    }

    fn after<T>(&mut self, phrase: &str, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.accept(phrase).then(|| item(self)).transpose()
    }

    fn separated<T>(&mut self, separator: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parenthesised<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let items = self.separated(",", item)?;
        self.expect(")").map(|()| items)
    }

    fn accept_identifier(&mut self) -> Option<String> {
        let name = match self.peek()? {
            Token::Word(word) if !RESERVED.split(' ').any(|reserved| same(reserved, word)) => word.clone(),
            Token::Quoted(name) => name.clone(),
            _ => return None,
        };
        self.at += 1;
        Some(name)
    }

    fn identifier(&mut self) -> Result<String> {
        self.accept_identifier().map_or_else(|| self.unexpected(), Ok)
    }

    fn name(&mut self) -> Result<Name> {
        table_name(&self.separated(".", Self::identifier)?).map_or_else(|| self.unexpected(), Ok)
    }

    fn integer(&mut self) -> Result<i32> {
        match self.next()? {
            Token::Number(digits) => digits.parse().or_else(|_| self.unexpected()),
            _ => self.unexpected(),
        }
    }

    fn string(&mut self) -> Result<String> {
        match self.next()? {
            Token::Text { text, .. } => Ok(text),
            _ => self.unexpected(),
        }
    }

    fn descends(&mut self) -> bool {
        self.accept_any(&["ASC", "DESC"]) == Some("DESC")
    }
}
