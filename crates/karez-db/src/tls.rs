//! The databases' TLS modes, on rustls.

use std::path::Path;
use std::sync::Arc;

use karez_core::{DatabaseUrl, Error, ErrorKind, Result, Tls, TlsMode};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

const HANDSHAKE_FAILED: &str = "the TLS handshake failed";

pub fn client_config(tls: &Tls) -> Result<ClientConfig> {
    // aws-lc spends 40 ms gathering entropy at its first use, which is longer than a small table's whole import.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    if tls.mode >= TlsMode::VerifyCa {
        roots.add_parsable_certificates(match &tls.root_certificate {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
    }
    let verifier = Verifier { mode: tls.mode, roots, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(Error::internal)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    match (&tls.client_certificate, &tls.client_key) {
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
            builder
                .with_client_auth_cert(certificates(certificate)?, key)
                .map_err(|error| unreadable(certificate, error))
        }
        (None, None) => Ok(builder.with_no_client_auth()),
        _ => Err(Error::invalid("the URL has only one of sslcert and sslkey").with_fix("give both")),
    }
}

/// Under `prefer`, a server whose TLS is too old (MySQL before 5.7.28), or that lets this user in only without it, is
/// met without it, as by libpq. A URL that names a certificate or a stronger mode never is.
pub fn preferring<T>(url: &DatabaseUrl, log_in: impl Fn(&DatabaseUrl) -> Result<T>) -> Result<T> {
    log_in(url).or_else(|error| {
        let is_about_tls =
            error.message.starts_with(HANDSHAKE_FAILED) || error.message.contains("no pg_hba.conf entry");
        if !is_about_tls || url.tls != Tls::default() {
            return Err(error);
        }
        log_in(&DatabaseUrl { tls: Tls { mode: TlsMode::Disabled, ..Tls::default() }, ..url.clone() })
    })
}

pub fn not_offered() -> Error {
    Error::new(ErrorKind::Denied, "the URL requires TLS, and the server doesn't offer it")
        .with_fix("switch TLS on in the server, or allow a plain connection with sslmode=prefer")
}

pub fn handshake_failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Denied, format!("{HANDSHAKE_FAILED}: {cause}")).with_fix(
        "name the server's authority with sslrootcert=FILE and use a host name that its certificate lists; \
         the server must offer TLS 1.2 or later",
    )
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unreadable(path, "it holds no certificate")),
        found => found.map_err(|error| unreadable(path, error)),
    }
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("can't use {}: {cause}", path.display())).with_fix("name a PEM file")
}

/// Below `verify-ca`, TLS only encrypts, as in the databases' own clients.
#[derive(Debug)]
struct Verifier {
    mode: TlsMode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// The signature of an unchecked certificate proves nothing, and many self-made ones are too old to parse.
    fn signed(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.mode >= TlsMode::VerifyCa { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= TlsMode::VerifyCa {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, &self.roots, chain, now, self.algorithms.all)?;
            if self.mode == TlsMode::VerifyIdentity {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signed(|| verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signed(|| verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
