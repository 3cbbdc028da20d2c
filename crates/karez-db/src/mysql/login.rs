//! The handshake: TLS, then authentication.

use std::collections::HashMap;

use karez_core::{DatabaseUrl, Error, ErrorKind, Result, Secret, TlsMode};
use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context};
use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};

use super::wire::{END, OK, Wire};
use crate::socket::{Socket, malformed};
use crate::tls;

const UTF8MB4: u8 = 45;
const MAX_PACKET: u32 = 1 << 30;
const SCRAMBLE_BYTES: usize = 20;
const MORE_DATA: u8 = 0x01;

const WANTED: Flags = Flags::CLIENT_PROTOCOL_41
    .union(Flags::CLIENT_LONG_PASSWORD)
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_PLUGIN_AUTH)
    .union(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
    .union(Flags::CLIENT_CONNECT_ATTRS)
    .union(Flags::CLIENT_FOUND_ROWS)
    .union(Flags::CLIENT_LOCAL_FILES)
    .union(Flags::CLIENT_MULTI_RESULTS);

struct Credentials<'a> {
    url: &'a DatabaseUrl,
    is_encrypted: bool,
    scramble: Vec<u8>,
}

impl Context for &Credentials<'_> {
    fn pass(&self) -> &[u8] {
        self.url.password.as_ref().map_or("", Secret::expose).as_bytes()
    }

    fn is_ipc_transport(&self) -> bool {
        false
    }

    fn is_tls_transport(&self) -> bool {
        self.is_encrypted
    }

    fn scramble(&self) -> &[u8] {
        &self.scramble
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}

impl Credentials<'_> {
    fn begin(&mut self, plugin: &AuthPlugin<'_>, scramble: &[u8]) -> Result<(AuthProc, Vec<u8>)> {
        let is_safe = match plugin {
            AuthPlugin::MysqlOldPassword => false,
            AuthPlugin::MysqlClearPassword => self.url.tls.mode >= TlsMode::Required,
            _ => true,
        };
        let name = String::from_utf8_lossy(plugin.as_bytes());
        let refusal = || {
            Error::new(ErrorKind::Denied, format!("the server asks for a login by {name}")).with_fix(
                "use an account with caching_sha2_password or mysql_native_password; \
                 a password goes in clear text only under sslmode=require or stronger",
            )
        };
        let mut procedure = plugin.init().ok().filter(|_| is_safe).ok_or_else(refusal)?;
        self.scramble = scramble[..scramble.len().min(SCRAMBLE_BYTES)].to_vec();
        let response = procedure.run(&*self, &self.scramble).map_err(|_| refusal())?;
        Ok((procedure, response.data().unwrap_or_default().to_vec()))
    }
}

pub fn log_in(url: &DatabaseUrl) -> Result<Wire> {
    tls::preferring(url, shake_hands)
}

fn shake_hands(url: &DatabaseUrl) -> Result<Wire> {
    let mut wire = Wire::new(Socket::open(url)?);
    let greeting = ParseBuf(wire.packet()?).parse::<HandshakePacket<'_>>(()).map_err(|_| malformed())?.into_owned();
    let mut flags = WANTED & greeting.capabilities();
    flags.set(Flags::CLIENT_CONNECT_WITH_DB, !url.database.is_empty());
    if url.tls.mode > TlsMode::Disabled && greeting.capabilities().contains(Flags::CLIENT_SSL) {
        flags |= Flags::CLIENT_SSL;
        wire.send_packet(&SslRequest::new(flags, MAX_PACKET, UTF8MB4))?;
        wire.socket.start_tls(url)?;
    } else if url.tls.mode >= TlsMode::Required {
        return Err(tls::not_offered());
    }

    let mut credentials = Credentials { url, is_encrypted: wire.socket.is_encrypted, scramble: Vec::new() };
    let plugin = match greeting.auth_plugin() {
        Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
        _ => AuthPlugin::MysqlNativePassword,
    };
    let (mut procedure, response) = credentials.begin(&plugin, &greeting.nonce())?;
    wire.send_packet(&HandshakeResponse::new(
        Some(response),
        (5, 7, 0),
        Some(url.user.as_deref().unwrap_or("root").as_bytes()),
        Some(url.database.as_bytes()).filter(|name| !name.is_empty()),
        Some(plugin),
        flags,
        flags.contains(Flags::CLIENT_CONNECT_ATTRS).then(|| HashMap::from([("program_name".into(), "karez".into())])),
        MAX_PACKET,
    ))?;
    loop {
        let response = match wire.packet()? {
            [OK, ..] => break,
            packet @ [END, ..] => {
                let switch: AuthSwitchRequest<'_> = ParseBuf(packet).parse(()).map_err(|_| malformed())?;
                let response;
                (procedure, response) = credentials.begin(&switch.auth_plugin(), switch.plugin_data())?;
                Some(response)
            }
            [MORE_DATA, b'-', ..] if !url.public_key_retrieval => {
                return Err(Error::new(
                    ErrorKind::Denied,
                    "the login needs the server's public key, which the URL forbids",
                )
                .with_fix("use TLS, or set allowPublicKeyRetrieval=true"));
            }
            [MORE_DATA, challenge @ ..] | challenge => {
                procedure.run(&credentials, challenge).map_err(|_| malformed())?.data().map(<[u8]>::to_vec)
            }
        };
        response.map_or(Ok(()), |response| wire.send(&response))?;
    }
    wire.socket.set_timeout(url.read_timeout)?;
    Ok(wire)
}
