//! `karez serve`: every service's routes on one port, and their background work.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use karez_core::{Context as _, Result};
use karez_server::sessions::Sessions;
use karez_server::tunnel::Service;
use karez_server::web::Web;
use karez_server::{Keys, Server, Tls};
use karez_tunnel::Credentials;

use crate::console::Console;
use crate::context::Context;
use crate::workflow::{ProjectOptions, ProjectSources, Scheduler, read_sql};

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Arguments {
    /// Port 0 takes any free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8470")]
    listen: String,
    /// Serve HTTPS with this certificate chain
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A folder outside the warehouse that clients' SQL may read and write; can be repeated
    #[arg(long, value_name = "PATH")]
    allow_root: Vec<PathBuf>,
    #[command(flatten)]
    project: ProjectOptions,
}

pub fn run(context: &Context, arguments: Arguments) -> Result<()> {
    let (console, cancel, warehouse) = (context.console, context.cancel(), arguments.project.warehouse(context)?);
    let tls = arguments.tls_cert.zip(arguments.tls_key).map(|(certificate, key)| Tls::load(&certificate, &key));
    let server = Server::bind(&arguments.listen, tls.transpose()?)?;

    let roots = arguments
        .allow_root
        .iter()
        .map(|root| root.canonicalize().at(|| root.display()))
        .collect::<Result<Vec<_>>>()?;
    let first_key = Credentials::from_env().ok();
    let has_first_key = first_key.is_some();
    let (keys, sessions) = (Keys::new(&warehouse, first_key), Arc::new(Sessions::open(warehouse.clone())?));
    if !has_first_key && keys.list()?.is_empty() {
        console.note("Tunnel clients need an access key: make one with `karez key create`");
    }
    if !server.address().ip().is_loopback() && !server.has_tls() {
        console.note("warning: without --tls-cert, others on the network can read and change what is sent");
    }
    let scheduler = Scheduler::start(context, &arguments.project)?;
    sessions.fail_running_instances()?;

    // Each service adds its routes and starts its background work here.
    let web = Web {
        project: scheduler.as_ref().map(|scheduler| Arc::clone(&scheduler.project)),
        sessions: Arc::clone(&sessions),
        sources: Box::new(ProjectSources(warehouse.clone())),
        read_sql,
        roots: roots.clone(),
        port: server.address().port(),
        has_tls: server.has_tls(),
    };
    let (pages, first_login) = web.routes()?;
    if let Some(path) = first_login {
        console.note(format_args!("The web pages have no user yet. Make the first at {}{path}", server.url()));
    }
    let routes = Service { sessions: Arc::clone(&sessions), keys, roots }.routes().merge(pages);
    std::thread::spawn(move || sweep_for_ever(console, &sessions));

    let (url, root) = (server.url(), warehouse.root());
    console
        .result(&serde_json::json!({"url": url, "warehouse": root}), || format!("Serving {} at {url}", root.display()));
    server.run(routes, cancel)
}

fn sweep_for_ever(console: Console, sessions: &Sessions) {
    loop {
        if let Err(error) = sessions.sweep() {
            console.note(format_args!("expired sessions could not be removed: {error}"));
        }
        std::thread::sleep(SWEEP_INTERVAL);
    }
}
