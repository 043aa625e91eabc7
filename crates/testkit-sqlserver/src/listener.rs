//! A loopback port with a thread for each connection.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

/// Stops accepting when dropped.
pub struct Listener {
    pub port: u16,
    alive: Option<Arc<()>>,
}

impl Listener {
    /// A connection's failure ends only that connection, and is the client's to report.
    pub fn start(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (port, alive, serve) = (listener.local_addr()?.port(), Arc::new(()), Arc::new(serve));
        let owner = Arc::downgrade(&alive);
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| owner.strong_count() > 0) {
                let serve = serve.clone();
                thread::spawn(move || serve(socket));
            }
        });
        Ok(Self { port, alive: Some(alive) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.alive = None;
        // Wakes the accepting thread, so that it sees that.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}
