//! Delivers alerts from the history's outbox to a webhook, in order and at least once.

use std::fs::File;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use karez_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::Sha256;
use url::Url;

use crate::config::{AlertFormat, AlertSpec};
use crate::{History, Moment};

const TIMEOUT: Duration = Duration::from_secs(10);
/// An alert that couldn't be delivered for this long is given up, so that it doesn't hold back the rest.
const STALE: Duration = Duration::from_secs(6 * 3600);
/// WeCom takes 2048 bytes, the least of them all.
const LONGEST_TEXT: usize = 1600;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Failed,
    Late,
    Recovered,
    Notice,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    pub event: Event,
    /// The same for a failure and its recovery.
    pub cause: String,
    pub title: String,
    pub text: String,
    pub link: Option<String>,
    pub at: Moment,
}

/// The alerts that have not been delivered, oldest first.
pub fn outbox(history: &History) -> Result<Vec<(i64, Alert)>> {
    let rows = history
        .rows("SELECT id, body FROM outbox ORDER BY id", [], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))?;
    rows.into_iter().map(|(id, body)| Ok((id, serde_json::from_str(&body)?))).collect()
}

/// Stops at the first alert that isn't accepted, which stays for the next call.
pub fn deliver(history: &History, spec: &AlertSpec) -> Result<()> {
    if outbox(history)?.is_empty() {
        return Ok(());
    }
    let sending = File::create(history.home.path("outbox.lock"))?;
    sending.lock()?;
    for (id, alert) in outbox(history)? {
        let sent = send(spec, &alert);
        if sent.is_ok() || Moment::now().since(alert.at) > STALE {
            history.execute("DELETE FROM outbox WHERE id = ?", [id])?;
        }
        sent.map_err(|error| error.at(format_args!("can't deliver the alert {:?}", alert.title)))?;
    }
    Ok(())
}

pub fn send(spec: &AlertSpec, alert: &Alert) -> Result<()> {
    let Some(name) = &spec.webhook_env else { return Ok(()) };
    let mut url = url_in(name)?;
    let format = spec.format.unwrap_or(match url.host_str() {
        Some("oapi.dingtalk.com") => AlertFormat::Dingtalk,
        Some("open.feishu.cn" | "open.larksuite.com") => AlertFormat::Feishu,
        Some("qyapi.weixin.qq.com") => AlertFormat::Wecom,
        Some("hooks.slack.com") => AlertFormat::Slack,
        _ => AlertFormat::Plain,
    });
    let whole = format!("[karez] {}\n{}", alert.title, alert.text);
    let text = [&whole[..whole.floor_char_boundary(LONGEST_TEXT)]].into_iter().chain(alert.link.as_deref());
    let text = text.collect::<Vec<_>>().join("\n");
    // Error messages quote data, which must not turn into mentions or links.
    let mut body = match format {
        AlertFormat::Plain => json!(alert),
        AlertFormat::Dingtalk | AlertFormat::Wecom => {
            json!({ "msgtype": "text", "text": { "content": text.replace("<@", "< @") } })
        }
        AlertFormat::Feishu => json!({ "msg_type": "text", "content": { "text": text.replace("<at", "< at") } }),
        AlertFormat::Slack => {
            json!({ "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "mrkdwn": false })
        }
    };
    if let Some(secret) = spec.secret_env.as_deref().map(variable).transpose()? {
        let now = Moment::now().0;
        if format == AlertFormat::Feishu {
            body["timestamp"] = now.as_second().to_string().into();
            body["sign"] = sign(&format!("{}\n{secret}", now.as_second()), "")?.into();
        } else if format == AlertFormat::Dingtalk {
            let stamp = now.as_millisecond().to_string();
            let signature = sign(&secret, &format!("{stamp}\n{secret}"))?;
            url.query_pairs_mut().append_pair("timestamp", &stamp).append_pair("sign", &signature);
        } else {
            return Err(Error::invalid("secret_env is only for the formats dingtalk and feishu"));
        }
    }
    let request = agent().post(url.as_str()).content_type("application/json; charset=utf-8");
    let answer =
        request.send(body.to_string()).and_then(|mut answer| answer.body_mut().read_to_string()).map_err(refusal)?;
    // The chat services answer 200 to everything, and put a refusal in the body.
    let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
    match ["errcode", "code"].iter().find_map(|key| answer[key].as_i64()) {
        Some(code) if code != 0 && format != AlertFormat::Plain => {
            let reason = answer["errmsg"].as_str().or(answer["msg"].as_str()).unwrap_or_default();
            Err(Error::connection(format!("the webhook refused it with code {code}: {reason}")))
        }
        _ => Ok(()),
    }
}

/// Tells a watchdog that the scheduler is well.
pub fn heartbeat(spec: &AlertSpec) -> Result<()> {
    let Some(name) = &spec.heartbeat_env else { return Ok(()) };
    agent().get(url_in(name)?.as_str()).call().map(drop).map_err(|error| refusal(error).at("can't send the heartbeat"))
}

pub fn variable(name: &str) -> Result<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(|| {
        Error::invalid(format!("the environment variable {name} is not set"))
            .with_fix("set it for the process that runs the task: your shell, the cron job or karez serve")
    })
}

fn url_in(name: &str) -> Result<Url> {
    variable(name)?.parse().map_err(|_| Error::invalid(format!("the environment variable {name} holds no URL")))
}

fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().timeout_global(Some(TIMEOUT)).build().into()
}

/// The URL is a secret, and some errors quote it.
fn refusal(error: ureq::Error) -> Error {
    match error {
        ureq::Error::BadUri(_) | ureq::Error::RequireHttpsOnly(_) => Error::invalid("the URL is not one of HTTP"),
        other => Error::connection(other),
    }
}

fn sign(key: &str, message: &str) -> Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).map_err(Error::internal)?;
    Ok(BASE64_STANDARD.encode(mac.chain_update(message).finalize().into_bytes()))
}
