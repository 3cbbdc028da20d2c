//! Runs each call on a blocking thread, with its body as a reader and its answer as a writer.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use karez_core::Error;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Service;
use super::call::Call;
use super::reply::{Content, Refusal, Reply};

const SILENCE_LIMIT: Duration = Duration::from_secs(600);
const DRAIN_LIMIT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: u64 = 100 << 30;
const PIECE_BYTES: usize = 256 << 10;
const PIECES_IN_FLIGHT: usize = 8;

/// The call comes back with its response, for what is left of its body.
type Answered = oneshot::Sender<(Response, Call)>;

pub async fn handle(State(service): State<Arc<Service>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let (answered, answer) = oneshot::channel();
    let runtime = Handle::current();
    tokio::task::spawn_blocking(move || {
        let body = BodyReader {
            stream: body.into_data_stream(),
            piece: io::Cursor::default(),
            received: 0,
            ended: false,
            runtime: runtime.clone(),
        };
        let mut call = Call::new(&head, body);
        let reply = service.answer(&mut call).unwrap_or_else(|refusal| call.refuse(&refusal));
        let Reply { head, content } = reply;
        let (produce, head) = match content {
            Content::Whole(bytes) => return drop(answered.send((head.map(|()| bytes.into()), call))),
            Content::Rows(produce) => (produce, head),
        };
        let (pieces, received) = mpsc::channel(PIECES_IN_FLIGHT);
        let stream = futures::stream::unfold(received, async |mut received| {
            received.recv().await.map(|piece| (piece, received))
        });
        let waiting = Some((answered, head.map(|()| Body::from_stream(ended_or_broken(stream))), call));
        let mut writer = BodyWriter { piece: Vec::new(), pieces, waiting, runtime };
        match produce(&mut writer).and_then(|()| Ok(writer.flush()?)) {
            Ok(()) => drop(writer.send()),
            Err(error) => writer.fail(error),
        }
    });
    let Ok((response, call)) = answer.await else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
    // A client that is still sending would see a broken connection instead of the reason for it.
    let BodyReader { stream, ended, .. } = call.body;
    if !ended {
        let _ = timeout(DRAIN_LIMIT, stream.take_while(|piece| std::future::ready(piece.is_ok())).count()).await;
    }
    response
}

/// Clients take a body that ends cleanly for complete, so it does that only after the empty piece that marks its end.
fn ended_or_broken(pieces: impl futures::Stream<Item = Vec<u8>>) -> impl futures::Stream<Item = io::Result<Vec<u8>>> {
    let broken = futures::stream::iter([Err(io::Error::other("the rows broke off"))]);
    pieces.map(Ok).chain(broken).take_while(|piece| std::future::ready(!piece.as_ref().is_ok_and(Vec::is_empty)))
}

pub struct BodyReader {
    stream: BodyDataStream,
    piece: io::Cursor<Bytes>,
    received: u64,
    ended: bool,
    runtime: Handle,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let broken = |problem: String| io::Error::other(Error::connection(format!("the body broke off: {problem}")));
        while !self.ended && self.piece.fill_buf()?.is_empty() {
            let next = self.runtime.block_on(async { timeout(SILENCE_LIMIT, self.stream.next()).await });
            let piece = next.map_err(|error| broken(error.to_string()))?;
            self.ended = !matches!(piece, Some(Ok(_)));
            let piece = piece.transpose().map_err(|error| broken(error.to_string()))?.unwrap_or_default();
            self.received += piece.len() as u64;
            if self.received > MAX_BODY_BYTES {
                return Err(io::Error::other(Error::invalid("the block is larger than the limit of 100 GiB")));
            }
            self.piece = io::Cursor::new(piece);
        }
        self.piece.read(buffer)
    }
}

/// Holds the response back until its first piece is full, so that an early error can still be an error response.
struct BodyWriter {
    piece: Vec<u8>,
    pieces: mpsc::Sender<Vec<u8>>,
    waiting: Option<(Answered, Response, Call)>,
    runtime: Handle,
}

impl BodyWriter {
    fn send(&mut self) -> io::Result<()> {
        if let Some((answered, response, call)) = self.waiting.take() {
            drop(answered.send((response, call)));
        }
        let piece = std::mem::replace(&mut self.piece, Vec::with_capacity(PIECE_BYTES));
        let sent = self.runtime.block_on(self.pieces.send_timeout(piece, SILENCE_LIMIT));
        sent.map_err(|_| io::Error::other(Error::connection("the client stopped reading")))
    }

    fn fail(self, error: Error) {
        match self.waiting {
            Some((answered, _, call)) => {
                if let Reply { head, content: Content::Whole(bytes) } = call.refuse(&Refusal::unsendable(error)) {
                    drop(answered.send((head.map(|()| bytes.into()), call)));
                }
            }
            None if error.is_transient() => {}
            None => eprintln!("a download broke off: {error}"),
        }
    }
}

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() + bytes.len() > PIECE_BYTES {
            self.flush()?;
        }
        self.piece.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.piece.is_empty() { Ok(()) } else { self.send() }
    }
}
