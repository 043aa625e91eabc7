//! Runs the model by itself, to try a client or the daemon against it. It prints its URL, and runs until it is stopped.

use driftless_testkit_sqlserver::{PASSWORD, Server};

fn main() -> std::io::Result<()> {
    let server = Server::start()?;
    println!("sqlserver://sa:{PASSWORD}@127.0.0.1:{}", server.port());
    loop {
        std::thread::park();
    }
}
