//! Sends alerts and heartbeats from a thread of its own, so that a slow webhook holds no task up.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use karez_scheduler::config::AlertSpec;
use karez_scheduler::{Engine, History, Home, alerts};

use crate::console::Console;

const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub enum Errand {
    Settings(AlertSpec),
    /// Only a tick that went well asks for this, so a scheduler that is stuck falls silent.
    Heartbeat,
}

pub struct Courier(Option<(Sender<Errand>, JoinHandle<()>)>);

impl Courier {
    pub fn start(console: Console, engine: &Engine) -> Self {
        let spec = engine.project.alerts.clone();
        if spec.webhook_env.is_none() && engine.role != karez_scheduler::Role::Server {
            return Self(None);
        }
        let (errands, inbox) = mpsc::channel();
        let home = engine.history.home.clone();
        Self(Some((errands, std::thread::spawn(move || serve(console, &home, spec, &inbox)))))
    }

    pub fn ask(&self, errand: Errand) {
        self.0.iter().zip([errand]).for_each(|((errands, _), errand)| _ = errands.send(errand));
    }

    /// Tries once more to send what is left.
    pub fn finish(self) {
        if let Some((errands, thread)) = self.0 {
            drop(errands);
            let _ = thread.join();
        }
    }
}

fn serve(console: Console, home: &Home, mut spec: AlertSpec, inbox: &mpsc::Receiver<Errand>) {
    let warn = |error| console.note(format_args!("warning: {error}"));
    let Ok(history) = History::open(home).map_err(warn) else { return };
    let (mut pause, mut next) = (PAUSE, Instant::now());
    loop {
        let first = inbox.recv_timeout(PAUSE);
        let closing = matches!(first, Err(RecvTimeoutError::Disconnected));
        let mut beat = false;
        for errand in first.into_iter().chain(inbox.try_iter()) {
            match errand {
                Errand::Settings(edited) => spec = edited,
                Errand::Heartbeat => beat = true,
            }
        }
        if beat {
            alerts::heartbeat(&spec).unwrap_or_else(warn);
        }
        if closing || Instant::now() >= next {
            let delivered = alerts::deliver(&history, &spec).map_err(warn).is_ok();
            pause = if delivered { PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            next = Instant::now() + pause;
        }
        if closing {
            return;
        }
    }
}
