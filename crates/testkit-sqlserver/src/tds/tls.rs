//! TLS under a certificate for `localhost` that is made afresh, and so trusted by no one unless they are told to.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::packets::{self, PRELOGIN};

pub struct Identity {
    pub certificate_pem: String,
    config: Arc<ServerConfig>,
}

impl Identity {
    pub fn generate() -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        // Before TDS 8.0, SQL Server speaks no later TLS than this.
        let mut config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_protocol_versions(&[&rustls::version::TLS12])?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key)?;
        config.alpn_protocols = vec![b"tds/8.0".to_vec()];
        Ok(Self { certificate_pem: made.cert.pem(), config: Arc::new(config) })
    }

    /// TDS 8.0: plain TLS from the first byte.
    pub fn accept(&self, socket: TcpStream) -> io::Result<StreamOwned<ServerConnection, TcpStream>> {
        Ok(StreamOwned::new(ServerConnection::new(self.config.clone()).map_err(io::Error::other)?, socket))
    }

    /// TDS 7: the handshake travels inside PRELOGIN packets.
    pub fn accept_in_packets(&self, socket: TcpStream) -> io::Result<StreamOwned<ServerConnection, TcpStream>> {
        let mut stream = self.accept(socket)?;
        while stream.conn.is_handshaking() {
            let (_, records) = packets::read(&mut stream.sock)?;
            let (mut unread, mut answer) = (records.as_slice(), Vec::new());
            while !unread.is_empty() {
                stream.conn.read_tls(&mut unread)?;
                stream.conn.process_new_packets().map_err(io::Error::other)?;
            }
            while stream.conn.wants_write() {
                stream.conn.write_tls(&mut answer)?;
            }
            packets::write(&mut stream.sock, PRELOGIN, &answer)?;
        }
        stream.flush().map(|()| stream)
    }
}
