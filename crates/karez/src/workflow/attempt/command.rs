//! Tasks that run another program: shell and upload.

use std::io::{BufRead, BufReader, PipeReader, Read};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use karez_core::{Error, Result, TableName};
use karez_scheduler::Summary;
use karez_scheduler::config::UploadSpec;
use karez_transfer::counted;

use super::{Work, summary};

const LONGEST_LINE: usize = 64 << 10;
/// After a command has ended, what it left in the background can keep its output open for this long.
const LINGER: Duration = Duration::from_millis(300);

impl Work<'_> {
    pub(super) fn shell(&self, script: &str) -> Result<Summary> {
        // `karez` in a script is this karez, unless the PATH has another.
        let mut path: Vec<_> =
            std::env::split_paths(&std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into())).collect();
        path.extend(std::env::current_exe()?.parent().map(Into::into));
        let mut command = Command::new("/bin/sh");
        command.args(["-e", "-c", script]).env("PATH", std::env::join_paths(path).map_err(Error::invalid)?);
        match self.log_output(command)? {
            (status, last) if status.success() => Ok(Summary { message: last, ..Summary::default() }),
            (status, last) => {
                Err(Error::internal(format!("the command ended with {status}: {last}").trim_end_matches([':', ' '])))
            }
        }
    }

    pub(super) fn upload(&self, upload: &UploadSpec) -> Result<Summary> {
        let table: TableName = upload.to.parse()?;
        if let Some(done) = self.already_done(&table)? {
            return Ok(done);
        }
        let file = std::path::absolute(&upload.file)?;
        std::fs::metadata(&file).map_err(|error| Error::from(error).at(&upload.file))?;
        let target = upload.partition.as_ref().map_or(table.to_string(), |partition| format!("{table}/{partition}"));
        let options = [
            ("-acp", Some("true".to_owned())),
            ("-ow", Some((!upload.append).to_string())),
            ("-h", upload.header.then(|| "true".to_owned())),
            ("-fd", upload.delimiter.clone()),
            ("-c", upload.encoding.clone()),
            ("-ni", upload.null_marker.clone()),
            ("-dbr", upload.max_bad_rows.map(|_| "true".to_owned())),
            ("-mbr", upload.max_bad_rows.map(|rows| rows.to_string())),
        ];
        let mut command = Command::new(std::env::current_exe()?);
        // Times without an offset are in the workflow's zone.
        command.envs((!self.job.zone.starts_with(['+', '-'])).then_some(("TZ", &self.job.zone)));
        command.args(["--json", "tunnel", "upload"]).arg(file).arg(&target);
        command.args(options.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).flatten());
        let (status, last) = self.log_output(command)?;
        let mut result: serde_json::Value = serde_json::from_str(&last).unwrap_or_default();
        if !status.success() {
            let reported = serde_json::from_value(result["error"].take());
            return Err(reported.unwrap_or_else(|_| Error::internal(format!("the upload ended with {status}"))));
        }
        let rows = result["rows"].as_u64().unwrap_or(0);
        Ok(summary(rows, format!("{} -> {target}: {}", upload.file, counted(rows, "row"))))
    }

    /// Runs the command, and returns its status and its last line.
    fn log_output(&self, mut command: Command) -> Result<(ExitStatus, String)> {
        let (reader, writer) = std::io::pipe()?;
        let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
        drop(command);
        let (sender, pieces) = mpsc::sync_channel(64);
        std::thread::spawn(move || read_pieces(reader, &sender));
        let (mut line, mut last, mut ended) = (Vec::new(), String::new(), None);
        while ended.is_none_or(|ended: Instant| ended.elapsed() < LINGER) {
            let piece = pieces.recv_timeout(LINGER);
            let closed = piece == Err(RecvTimeoutError::Disconnected);
            line.extend(piece.unwrap_or_default());
            if closed || line.ends_with(b"\n") || line.len() > LONGEST_LINE + self.log.longest_secret() {
                let text = self.log.redact(&String::from_utf8_lossy(&std::mem::take(&mut line)));
                // A long line is cut where no secret can straddle the cut.
                let keep = if closed || text.ends_with('\n') { 0 } else { self.log.longest_secret() };
                let (text, rest) = text.split_at(text.floor_char_boundary(text.len().saturating_sub(keep)));
                line.extend(rest.bytes());
                if !text.trim().is_empty() {
                    self.log.output(text.trim_end());
                    last = text.trim().chars().take(2000).collect();
                }
            }
            if closed {
                break;
            }
            ended = ended.or(child.try_wait()?.map(|_| Instant::now()));
        }
        let status = child.wait()?;
        if !status.success() {
            self.context.cancel().check()?;
        }
        Ok((status, last))
    }
}

fn read_pieces(reader: PipeReader, pieces: &SyncSender<Vec<u8>>) -> Option<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let mut piece = Vec::new();
        reader.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut piece).ok().filter(|&bytes| bytes > 0)?;
        pieces.send(piece).ok()?;
    }
}
