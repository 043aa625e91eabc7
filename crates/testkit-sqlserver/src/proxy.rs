//! A relay that lets a test act at an exact point between a client's statements, on a real server as on the model.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::listener::Listener;
use crate::tds::packets::{self, BATCH, RPC};
use crate::tds::request::Request;

type Action = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Script {
    /// Each runs once, before the next statement that contains its text.
    traps: Vec<(String, Action)>,
    statements: Vec<String>,
}

/// It reads the statements, so clients must connect without TLS.
pub struct Proxy {
    listener: Listener,
    script: Arc<Mutex<Script>>,
}

fn lock(script: &Mutex<Script>) -> MutexGuard<'_, Script> {
    script.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Proxy {
    pub fn start(server: String) -> io::Result<Self> {
        let script = Arc::<Mutex<Script>>::default();
        let shared = script.clone();
        let listener = Listener::start(move |client| {
            let server = TcpStream::connect(&server)?;
            let outcome = relay(client, &server, &shared);
            server.shutdown(Shutdown::Both).and(outcome)
        })?;
        Ok(Self { listener, script })
    }

    pub fn port(&self) -> u16 {
        self.listener.port
    }

    /// Holds back the next statement that contains `text` until `action` has run.
    pub fn before(&self, text: &str, action: impl FnOnce() + Send + 'static) {
        lock(&self.script).traps.push((text.into(), Box::new(action)));
    }

    pub fn all_actions_ran(&self) -> bool {
        lock(&self.script).traps.is_empty()
    }

    /// What clients have sent since the last call.
    pub fn take_statements(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.script).statements)
    }
}

fn relay(mut client: TcpStream, mut server: &TcpStream, script: &Mutex<Script>) -> io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut replies, &mut back).and(back.shutdown(Shutdown::Both)));
    loop {
        let message = packets::read_packets(&mut client)?;
        let (kind, payload) = packets::unpack(&message);
        if let (BATCH | RPC, Ok(Request { sql, .. })) = (kind, Request::decode(kind, &payload)) {
            let sprung: Vec<_> = lock(script).traps.extract_if(.., |(text, _)| sql.contains(&*text)).collect();
            sprung.into_iter().for_each(|(_, action)| action());
            lock(script).statements.push(sql);
        }
        // As they came: a real server insists on packets of the size that it agreed with the client.
        server.write_all(&message.concat())?;
    }
}
