//! One port for every service: listening, TLS and an orderly stop.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper_util::rt::TokioTimer;
use karez_core::{Cancel, Error, Result};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Requests beyond this many wait for their turn.
const MAX_RUNNING_REQUESTS: usize = 512;
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_GRACE: Duration = Duration::from_secs(10);
const STOP_POLL: Duration = Duration::from_millis(50);
const BACKLOG: i32 = 1024;

pub struct Tls(Arc<ServerConfig>);

impl Tls {
    /// Both files are PEM.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let unreadable = |path: &Path, error| Error::invalid(format!("{}: {error}", path.display()));
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.map_err(|error| unreadable(certificate, error))?;
        let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = builder.map_err(Error::internal)?.with_no_client_auth().with_single_cert(chain, secret);
        Ok(Self(Arc::new(config.map_err(|error| Error::invalid(error).at(certificate.display()))?)))
    }
}

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
}

impl Server {
    /// Connections wait from here on, until [`Self::run`].
    pub fn bind(address: &str, tls: Option<Tls>) -> Result<Self> {
        let listener = TcpListener::bind(address).map_err(|error| {
            Error::invalid(format!("can't listen on {address}: {error}"))
                .with_fix("name a free port with --listen HOST:PORT")
        })?;
        socket2::SockRef::from(&listener).listen(BACKLOG)?;
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener, tls })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.has_tls() { "https" } else { "http" }, self.address)
    }

    /// Serves until `cancel`, then gives running requests some seconds to end. Handlers can extract `ConnectInfo`.
    pub fn run(self, routes: Router, cancel: &Cancel) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(MAX_RUNNING_REQUESTS)
            .enable_all()
            .build()?;
        let (handle, cancel) = (Handle::new(), cancel.clone());
        let stopper = handle.clone();
        runtime.spawn(async move {
            while !cancel.is_cancelled() {
                tokio::time::sleep(STOP_POLL).await;
            }
            stopper.graceful_shutdown(Some(STOP_GRACE));
        });
        let outcome = runtime.block_on(async {
            let service = routes.into_make_service_with_connect_info::<SocketAddr>();
            let mut server = axum_server::from_tcp(self.listener)?.handle(handle);
            server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            match self.tls {
                Some(Tls(config)) => {
                    let acceptor = RustlsAcceptor::new(RustlsConfig::from_config(config)).acceptor(NoDelayAcceptor);
                    server.acceptor(acceptor).serve(service).await
                }
                None => server.acceptor(NoDelayAcceptor).serve(service).await,
            }
        });
        runtime.shutdown_timeout(STOP_GRACE);
        Ok(outcome?)
    }
}
