//! PRELOGIN, the choice of encryption, and LOGIN7.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use super::packets::{self, Cursor, LOGIN, PRELOGIN, REPLY, from_utf16};
use super::tokens::Reply;
use crate::State;
use crate::error::fail;
use crate::model::session::{ADMINISTRATOR, Session};

const TLS_HANDSHAKE: u8 = 0x16;
const ENCRYPTION_OPTION: u8 = 1;
const ENCRYPTION_ON: u8 = 1;
const ENCRYPTION_NOT_SUPPORTED: u8 = 2;
const FEDERATED_OPTION: u8 = 6;
const FEDERATED_FEATURE: usize = 2;
const END_OF_LIST: u8 = 0xff;

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub fn accept(mut socket: TcpStream, state: &State) -> io::Result<Option<(Box<dyn Stream>, Session)>> {
    let mut first = [0];
    socket.peek(&mut first)?;
    let mut stream: Box<dyn Stream> = if first == [TLS_HANDSHAKE] {
        let mut stream = state.identity.accept(socket)?;
        negotiate(&mut stream, false)?;
        Box::new(stream)
    } else if negotiate(&mut socket, !state.behaviour().refuses_encryption)? {
        Box::new(state.identity.accept_in_packets(socket)?)
    } else {
        Box::new(socket)
    };
    let (LOGIN, payload) = packets::read(&mut stream)? else { return Err(ErrorKind::InvalidData.into()) };
    let login = Login::decode(&payload).ok_or(ErrorKind::InvalidData)?;
    let behaviour = state.behaviour().clone();
    let (name, is_genuine) = match &login.token {
        Some(token) => (ADMINISTRATOR, behaviour.access_token.as_ref() == Some(token)),
        None => (login.user.as_str(), state.shared.lock().logins.get(&login.user) == Some(&login.password)),
    };
    let session = match is_genuine {
        true => Session::open(state.shared.clone(), name, &login.database),
        false => fail(18456, format!("Login failed for user '{}'.", login.user)),
    };
    let mut reply = Reply::new(false);
    if session.is_ok() {
        reply.logged_in(&login.database, login.token.is_some());
        behaviour.redirect.iter().for_each(|(host, port)| reply.redirect(host, *port));
    }
    packets::write(&mut stream, REPLY, &reply.finish(session.as_ref().err().cloned()))?;
    Ok(session.ok().filter(|_| behaviour.redirect.is_none()).map(|session| (stream, session)))
}

/// Says whether a TLS handshake follows. A client that can encrypt is made to, as under "Force Encryption".
fn negotiate(stream: &mut impl Stream, offers_encryption: bool) -> io::Result<bool> {
    let (PRELOGIN, payload) = packets::read(stream)? else { return Err(ErrorKind::InvalidData.into()) };
    let asked = |option: u8| {
        let entry =
            payload.chunks_exact(5).take_while(|entry| entry[0] != END_OF_LIST).find(|entry| entry[0] == option)?;
        payload.get(usize::from(u16::from_be_bytes([entry[1], entry[2]]))).copied()
    };
    let encrypts = offers_encryption && asked(ENCRYPTION_OPTION) != Some(ENCRYPTION_NOT_SUPPORTED);
    let (version, instance, several_result_sets) = ((0, vec![16, 0, 3, 232, 0, 0]), (2, vec![0]), (4, vec![0]));
    let encryption = (ENCRYPTION_OPTION, vec![if encrypts { ENCRYPTION_ON } else { ENCRYPTION_NOT_SUPPORTED }]);
    let mut options = vec![version, encryption, instance, several_result_sets];
    options.extend(asked(FEDERATED_OPTION).map(|_| (FEDERATED_OPTION, vec![1])));
    let (mut list, mut data) = (Vec::new(), vec![END_OF_LIST]);
    for (option, value) in &options {
        list.extend([*option, 0, (options.len() * 5 + data.len()) as u8, 0, value.len() as u8]);
        data.extend(value);
    }
    packets::write(stream, REPLY, &[list, data].concat()).map(|()| encrypts)
}

struct Login {
    user: String,
    password: String,
    database: String,
    token: Option<String>,
}

impl Login {
    fn decode(payload: &[u8]) -> Option<Self> {
        let from = |offset: usize| payload.get(offset..).map(Cursor);
        let field = |at: usize| {
            let mut entry = from(at)?;
            from(entry.number(2)?)?.bytes(entry.number(2)? * 2)
        };
        let password: Vec<u8> = field(44)?.iter().map(|byte| (byte ^ 0xa5).rotate_left(4)).collect();
        let mut token = None;
        let has_features = payload.get(27)? & 0x10 != 0;
        if has_features {
            let mut features = from(from(from(56)?.number(2)?)?.number(4)?)?;
            while let Some(feature) = features.number(1).filter(|feature| *feature != usize::from(END_OF_LIST)) {
                let data = features.counted(4)?;
                if feature == FEDERATED_FEATURE {
                    token = Some(from_utf16(Cursor(data.get(1..)?).counted(4)?));
                }
            }
        }
        let database = Some(from_utf16(field(68)?)).filter(|name| !name.is_empty()).unwrap_or("master".into());
        Some(Self { user: from_utf16(field(40)?), password: from_utf16(&password), database, token })
    }
}
