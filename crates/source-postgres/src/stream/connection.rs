//! The replication connection, which `tokio-postgres` does not offer.

use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use driftless_connector::{Error, Result};
use driftless_postgres::{Classify, Endpoint, TEXT_FORMS, Transport, classify_server_error, quote};
use fallible_iterator::FallibleIterator;
use futures_util::FutureExt;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::types::PgLsn;

const READ_BYTES: usize = 1 << 20;
/// A server whose reader keeps up sends each row in a packet of its own, at half the speed. So in a busy stream a read
/// of less than this is followed by a wait, in which the socket fills and the server's writes merge.
const FULL_READ: usize = 64 << 10;
const PACING: Duration = Duration::from_millis(20);
/// Well inside any `wal_sender_timeout`, however long the sink keeps the reader busy.
const STATUS_EVERY: Duration = Duration::from_secs(1);
const COPY_BOTH_RESPONSE: u8 = b'W';

/// Logged in, and not yet streaming.
pub struct Connection {
    socket: Box<dyn Transport>,
    input: BytesMut,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, server_encoding: &str) -> Result<Self> {
        // A server that does not know its text's encoding would end the stream at the first byte that is not UTF-8.
        let encoding = if server_encoding == "SQL_ASCII" { server_encoding } else { "UTF8" };
        let identity = [("user", endpoint.user()), ("database", endpoint.database()), ("replication", "database")];
        let config = endpoint.config();
        let optional = [("application_name", config.get_application_name()), ("options", config.get_options())];
        let optional = optional.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let parameters: Vec<_> =
            identity.into_iter().chain([("client_encoding", encoding)]).chain(TEXT_FORMS).chain(optional).collect();
        let log_in = async {
            let mut connection = Self { socket: endpoint.transport().await?, input: BytesMut::new() };
            connection.send(|out| frontend::startup_message(parameters, out)).await?;
            connection.authenticate(endpoint).await?;
            Ok(connection)
        };
        endpoint.within_timeout(log_in).await
    }

    /// The cluster's system identifier, its timeline, and how far it has flushed its log.
    pub async fn identify(&mut self) -> Result<(String, String, u64)> {
        self.send(|out| frontend::query("IDENTIFY_SYSTEM", out)).await?;
        let mut fields = Vec::new();
        loop {
            match self.receive().await? {
                Some(Message::DataRow(row)) => {
                    let text = |range: Option<_>| {
                        Ok(String::from_utf8_lossy(&row.buffer()[range.unwrap_or(0..0)]).into_owned())
                    };
                    fields = row.ranges().map(text).collect().classify()?;
                }
                Some(Message::ReadyForQuery(_)) => break,
                _ => {}
            }
        }
        let [system, timeline, lsn, ..] = &fields[..] else { return Err(protocol_error()) };
        let lsn: PgLsn = lsn.parse().map_err(|_| protocol_error())?;
        Ok((system.clone(), timeline.clone(), lsn.into()))
    }

    pub async fn start(mut self, slot: &str, publication: &str, lsn: u64) -> Result<Replication> {
        let start = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', binary 'true', publication_names '{}')",
            quote(slot),
            PgLsn::from(lsn),
            quote(publication).replace('\'', "''")
        );
        self.send(|out| frontend::query(&start, out)).await?;
        while self.receive().await?.is_some() {}
        let (socket, writer) = tokio::io::split(self.socket);
        let (feedback, requests) = mpsc::unbounded_channel();
        let reporter = tokio::spawn(report(writer, requests));
        Ok(Replication { socket, input: self.input, consumed: 0, last_read: 0, feedback, reporter })
    }

    async fn authenticate(&mut self, endpoint: &Endpoint) -> Result<()> {
        let password = || {
            endpoint
                .config()
                .get_password()
                .ok_or_else(|| Error::fatal("the server wants a password: add it to the URL"))
        };
        let mut scram = None;
        loop {
            match (self.receive().await?, &mut scram) {
                (Some(Message::AuthenticationCleartextPassword), _) => {
                    let password = password()?;
                    self.send(|out| frontend::password_message(password, out)).await?;
                }
                (Some(Message::AuthenticationMd5Password(body)), _) => {
                    let hash = md5_hash(endpoint.user().as_bytes(), password()?, body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (Some(Message::AuthenticationSasl(_)), scram) => {
                    let exchange = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out)).await?;
                }
                (Some(Message::AuthenticationSaslContinue(body)), Some(exchange)) => {
                    exchange.update(body.data()).map_err(Error::fatal)?;
                    self.send(|out| frontend::sasl_response(exchange.message(), out)).await?;
                }
                (Some(Message::AuthenticationSaslFinal(body)), Some(exchange)) => {
                    exchange.finish(body.data()).map_err(Error::fatal)?;
                    scram = None;
                }
                (Some(Message::ReadyForQuery(_)), None) => return Ok(()),
                (
                    Some(
                        Message::AuthenticationOk
                        | Message::ParameterStatus(_)
                        | Message::BackendKeyData(_)
                        | Message::NoticeResponse(_),
                    ),
                    None,
                ) => {}
                _ => {
                    return Err(Error::fatal(
                        "the server asks for a kind of login other than SCRAM, MD5, a password or a certificate",
                    ));
                }
            }
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(Error::fatal)?;
        self.socket.write_all(&out).await.classify()?;
        self.socket.flush().await.classify()
    }

    /// `None` for the message that starts the stream.
    async fn receive(&mut self) -> Result<Option<Message>> {
        loop {
            match complete_frame(&self.input)? {
                Some((COPY_BOTH_RESPONSE, length)) => {
                    self.input.advance(length);
                    return Ok(None);
                }
                Some(_) => return parse(&mut self.input).map(Some),
                None => drop(read_more(&mut self.socket, &mut self.input).await?),
            }
        }
    }
}

enum Feedback {
    Acknowledge(u64),
    /// Asks the server to say how far it has read its log.
    Ping,
}

pub struct Replication {
    socket: ReadHalf<Box<dyn Transport>>,
    input: BytesMut,
    /// The length of the frame last handed out, which is still at the front of `input`.
    consumed: usize,
    last_read: usize,
    feedback: mpsc::UnboundedSender<Feedback>,
    reporter: JoinHandle<std::io::Result<()>>,
}

impl Replication {
    /// The payload of the next message, if all of it has arrived.
    pub fn next_buffered(&mut self) -> Result<Option<&[u8]>> {
        self.input.advance(std::mem::take(&mut self.consumed));
        loop {
            match complete_frame(&self.input)? {
                None => return Ok(None),
                Some((b'd', length)) => {
                    self.consumed = length;
                    return Ok(Some(&self.input[5..length]));
                }
                Some(_) => match parse(&mut self.input)? {
                    Message::NoticeResponse(_) | Message::ParameterStatus(_) => {}
                    _ => return Err(Error::transient("the server ended the replication stream")),
                },
            }
        }
    }

    /// Waits for more bytes, and says whether any came in time.
    pub async fn fill(&mut self, until: Instant, bytes_in_batch: usize) -> Result<bool> {
        if (1..FULL_READ).contains(&std::mem::take(&mut self.last_read)) && bytes_in_batch > FULL_READ {
            tokio::time::sleep(PACING).await;
        }
        // TLS hands over one record at a time, so read on for as long as there is no waiting.
        while self.last_read < READ_BYTES {
            let read = read_more(&mut self.socket, &mut self.input);
            let read = if self.last_read == 0 { timeout_at(until, read).await.ok() } else { read.now_or_never() };
            match read {
                Some(Ok(bytes)) => self.last_read += bytes,
                Some(Err(error)) if self.last_read == 0 => return Err(error),
                _ => break,
            }
        }
        Ok(self.last_read > 0)
    }

    pub fn acknowledge(&self, lsn: u64) {
        // The reporter only ends with the connection, which the next read then reports.
        let _ = self.feedback.send(Feedback::Acknowledge(lsn));
    }

    pub fn ping(&self) {
        let _ = self.feedback.send(Feedback::Ping);
    }

    /// Waits briefly for the server to hang up, which shows that it has the last acknowledgement and freed the slot.
    pub async fn close(mut self) {
        drop(self.feedback);
        let _ = timeout(Duration::from_secs(1), tokio::io::copy(&mut self.socket, &mut tokio::io::sink())).await;
        self.reporter.abort();
    }
}

async fn report(
    mut socket: WriteHalf<Box<dyn Transport>>,
    mut requests: mpsc::UnboundedReceiver<Feedback>,
) -> std::io::Result<()> {
    // The server ignores a zero.
    let (mut out, mut acknowledged) = (BytesMut::new(), 0);
    loop {
        let request = timeout(STATUS_EVERY, requests.recv()).await;
        match request {
            Ok(None) => break,
            Ok(Some(Feedback::Acknowledge(lsn))) => acknowledged = lsn,
            Ok(Some(Feedback::Ping)) | Err(_) => {}
        }
        let mut status = vec![b'r'];
        // Written, flushed and applied; then a clock, which only feeds the server's statistics.
        [acknowledged, acknowledged, acknowledged, 0].into_iter().for_each(|field| status.put_u64(field));
        status.put_u8(matches!(request, Ok(Some(Feedback::Ping))).into());
        frontend::CopyData::new(&status[..])?.write(&mut out);
        socket.write_all_buf(&mut out).await?;
        socket.flush().await?;
    }
    frontend::terminate(&mut out);
    socket.write_all_buf(&mut out).await?;
    socket.flush().await
}

async fn read_more(socket: &mut (impl AsyncRead + Unpin), input: &mut BytesMut) -> Result<usize> {
    input.reserve(READ_BYTES);
    match socket.read_buf(input).await.classify()? {
        0 => Err(Error::transient("the server closed the replication connection")),
        bytes => Ok(bytes),
    }
}

/// The tag and whole length of the first frame, if all of it is there.
fn complete_frame(input: &[u8]) -> Result<Option<(u8, usize)>> {
    let header = Header::parse(input).classify()?;
    Ok(header.map(|header| (header.tag(), header.len() as usize + 1)).filter(|(_, length)| *length <= input.len()))
}

fn parse(input: &mut BytesMut) -> Result<Message> {
    match Message::parse(input).classify()?.ok_or_else(protocol_error)? {
        Message::ErrorResponse(body) => Err(server_error(&body)),
        message => Ok(message),
    }
}

fn server_error(body: &ErrorResponseBody) -> Error {
    let field = |tag: u8| {
        let field = body.fields().find(|field| Ok(field.type_() == tag)).ok().flatten();
        field.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default()
    };
    classify_server_error(&field(b'C'), &field(b'M'))
}

pub fn protocol_error() -> Error {
    Error::transient("the server sent a malformed replication message")
}
