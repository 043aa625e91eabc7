//! The Tabular Data Stream protocol, versions 7.4 and 8.0, from the server's side.

mod login;
pub mod packets;
pub mod request;
pub mod tls;
mod tokens;
mod values;

use std::io;
use std::net::TcpStream;

use crate::State;
use crate::error::{Result, fail};
use crate::model::session::Session;
use packets::{BATCH, REPLY, RPC};
use request::Request;
use tokens::Reply;

pub fn serve(socket: TcpStream, state: &State) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let Some((mut stream, mut session)) = login::accept(socket, state)? else { return Ok(()) };
    loop {
        let (kind, payload) = packets::read(&mut stream)?;
        if !matches!(kind, BATCH | RPC) || session.was_killed() {
            return Ok(());
        }
        let mut reply = Reply::new(kind == RPC);
        let outcome =
            Request::decode(kind, &payload).and_then(|request| run(&request, &mut session, state, &mut reply));
        packets::write(&mut stream, REPLY, &reply.finish(outcome.err()))?;
    }
}

fn run(request: &Request, session: &mut Session, state: &State, reply: &mut Reply) -> Result<()> {
    if request.names_transaction != session.in_transaction {
        return fail(
            3989,
            "New request is not allowed to start because it should come with valid transaction descriptor.",
        );
    }
    state.record(&request.sql)?;
    for statement in crate::sql::parse(&request.sql)? {
        let was_in_transaction = session.in_transaction;
        let outcome = session.execute(&statement, &request.parameters);
        if session.in_transaction != was_in_transaction {
            reply.transaction(session.in_transaction, matches!(statement, crate::sql::ast::Statement::Commit));
        }
        reply.statement(outcome?.as_ref())?;
    }
    Ok(())
}
