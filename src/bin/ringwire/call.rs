//! `ringwire call`: one request, shown in full.

use std::io::{self, IsTerminal};

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use ringwire::rocketmq::Command;
use ringwire::{Backend, Runtime, RuntimeSettings, dubbo};
use serde_json::{Map, Value, json};

use crate::request::{Reply, Request, RequestFlags};
use crate::target::{Dial, Url};
use crate::{exception, flags, heart, process, text};

/// Send one request and show the reply
///
/// The exit status is 1 unless the reply is a success. RocketMQ ACL credentials come from
/// RINGWIRE_ACCESS_KEY and RINGWIRE_SECRET_KEY.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Call {
    /// rocketmq://HOST:PORT, dubbo://HOST:PORT/SERVICE or zookeeper://HOST:PORT/SERVICE; several hosts take commas
    url: Url,
    /// Expect no reply, and finish once the request is written
    #[arg(long)]
    oneway: bool,
    /// Send Otter's heart event to a node or manager, instead of a request
    #[arg(long, conflicts_with_all = ["oneway", "raw", "max_frame"])]
    heart: bool,
    /// Print the reply as JSON
    #[arg(long)]
    json: bool,
    /// Print the body or value alone; a body is exact unless stdout is a terminal
    #[arg(long, conflicts_with_all = ["json", "oneway"])]
    raw: bool,
    /// How to talk to the kernel
    #[arg(long, value_parser = flags::backend(), default_value = "auto")]
    backend: Backend,
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    dial: Dial,
}

impl Call {
    pub fn run(mut self) -> anyhow::Result<()> {
        let mut settings = RuntimeSettings::default();
        (settings.backend, settings.cores) = (self.backend, 1);
        if self.heart {
            if self.request != RequestFlags::default() {
                return Err(flags::misuse("--heart takes no flags of a request"));
            } else if self.url.registry.is_some() {
                return Err(flags::misuse(
                    "--heart needs the URL of a node, not of a registry",
                ));
            }
            return heart::send(&self.url, &self.dial, &Runtime::new(settings)?, self.json);
        }
        let request = self.prepare().map_err(|error| self.report(error))?;
        let caller = match request.caller(&Runtime::new(settings)?) {
            Err(ringwire::Error::Connect(error)) => Err(error),
            other => Ok(other?),
        };
        let patience = request.settings.calls.timeout;
        let outcome = process::supervise(async {
            let caller = caller?;
            if !self.oneway {
                return Ok(Some(caller.call(request.payload()).await?));
            }
            caller.send(request.payload()).await?;
            match tokio::time::timeout(patience, caller.close()).await {
                Ok(()) => Ok(None),
                Err(_) => bail!(
                    "the server has not taken all of the request in {patience:?}; it may still arrive"
                ),
            }
        });
        match outcome {
            Ok(Some(reply)) => self.show(&reply, &request),
            Ok(None) if self.json => text::emit("{}\n"),
            Ok(None) => Ok(()),
            Err(error) => Err(self.report(error)),
        }
    }

    fn prepare(&mut self) -> anyhow::Result<Request> {
        self.request.check(self.url.scheme)?;
        if self.url.registry.is_some() {
            process::supervise(self.url.look_up(None, &self.dial))?;
        }
        let request = Request::new(&self.url, &self.request, &self.dial)?;
        request.payload().check_route(&self.url)?;
        Ok(request)
    }

    /// With `--json`, a failure is a result too. A mistake in the flags is not.
    fn report(&self, error: anyhow::Error) -> anyhow::Error {
        if self.json && !matches!(error.downcast_ref(), Some(ringwire::Error::Config(_))) {
            _ = text::emit(text::json(json!({ "error": error.to_string() })));
        }
        error
    }

    fn show(&self, reply: &Reply, request: &Request) -> anyhow::Result<()> {
        match reply {
            Reply::RocketMq(command) if self.json => text::emit(text::json(as_json(command))),
            Reply::RocketMq(command) if !self.raw => text::emit(as_text(command)),
            Reply::RocketMq(command) if io::stdout().is_terminal() => {
                text::emit(readable(command.body()))
            }
            Reply::RocketMq(command) => text::emit(command.body()),
            Reply::Dubbo(reply) => text::emit(self.result(reply)?),
        }?;
        if reply.code() != 0 {
            let why = reply
                .complaint()
                .map(|why| format!(": {}", text::excerpt(&why)));
            if let Some(advice) = advice(reply, request) {
                text::remark(format!("note: {advice}"));
            }
            bail!(
                "the reply is a failure ({}){}",
                reply.label(),
                why.unwrap_or_default()
            );
        }
        Ok(())
    }

    fn result(&self, reply: &dubbo::Reply) -> anyhow::Result<String> {
        let unwritable = "the result has no form in JSON";
        Ok(match reply.value() {
            Ok(value) if self.json => {
                let value = serde_json::to_string(value).context(unwritable)?;
                text::json(format!(r#"{{"value":{value}}}"#))
            }
            Err(dubbo::Error::Thrown(thrown)) if self.json => exception::as_json(&thrown),
            Err(error) if self.json => text::json(json!({ "error": error.to_string() })),
            Ok(value) => {
                let value = text::json(serde_json::to_string_pretty(value).context(unwritable)?);
                if self.raw {
                    value
                } else {
                    attachments(reply) + &value
                }
            }
            Err(dubbo::Error::Thrown(thrown)) => exception::as_text(&thrown),
            Err(error) => text::paragraph(&format!("{error}\n")),
        })
    }
}

/// What the user can do about a failure.
fn advice(reply: &Reply, request: &Request) -> Option<&'static str> {
    let Reply::Dubbo(reply) = reply else {
        return None;
    };
    match reply.value().err()? {
        dubbo::Error::Thrown(_) if request.chose_generic() => Some(
            "this was a generic call, so that the provider would convert the arguments' fields. \
             Its exceptions lose their own fields and causes; generic=false in the URL shows them",
        ),
        _ if reply.status() == dubbo::status::BAD_REQUEST => Some(
            "Java answers status 40 when it cannot read a request. Usually the service, its \
             version or group, the method or an --arg type is not the provider's, a field's JSON \
             does not fit its Java type, or the provider does not allow a class or the \
             serialization",
        ),
        _ if reply.status() == dubbo::status::SERVICE_ERROR && request.chose_generic() => Some(
            "this was a generic call, so that the provider would convert the arguments' fields. \
             It cannot do that for a record, which needs generic=false in the URL. \
             If it could not convert the result, the method has run, and \
             --attachment generic=raw.return has results sent as they are",
        ),
        _ => None,
    }
}

/// All but the protocol's version, which every reply has.
fn attachments(reply: &dubbo::Reply) -> String {
    let own = reply
        .attachments()
        .iter()
        .filter(|(key, _)| key.as_str() != "dubbo");
    let lines = own.map(|(key, value)| {
        let value = serde_json::to_string(&value).unwrap_or_else(|error| format!("({error})"));
        let value = shown(&key, &value);
        format!("attachment: {}={}", text::line(&key), text::json(value))
    });
    lines.collect()
}

fn as_json(command: &Command) -> Value {
    let ext = (command.ext_fields()).map(|(key, value)| (key, shown(key, value)));
    let ext: Map<_, _> = ext.map(|(key, value)| (key.into(), value.into())).collect();
    let remark = command.remark().unwrap_or_default();
    let mut reply = json!({ "code": command.code(), "remark": remark, "ext": ext });
    match str::from_utf8(command.body()) {
        Ok(body) => reply["body"] = body.into(),
        Err(_) => reply["body_base64"] = BASE64_STANDARD.encode(command.body()).into(),
    }
    reply
}

fn as_text(command: &Command) -> String {
    let mut lines = format!("code: {}\n", command.code());
    if let Some(remark) = command.remark() {
        lines += &format!("remark: {}\n", text::line(remark));
    }
    for (key, value) in command.ext_fields() {
        lines += &format!(
            "ext: {}={}\n",
            text::line(key),
            text::line(shown(key, value))
        );
    }
    if command.body_len() > 0 {
        let size = text::counted(command.body_len(), "byte");
        lines += &format!("body: {size}\n\n{}", readable(command.body()));
    }
    lines
}

/// A server that mirrors a request's fields sends our own credentials back.
fn shown<'a>(key: &str, value: &'a str) -> &'a str {
    match key {
        "SecurityToken" | "Signature" | "token" => "…",
        _ => value,
    }
}

fn readable(body: &[u8]) -> String {
    match str::from_utf8(body) {
        Ok(body) => text::paragraph(body.strip_suffix('\n').unwrap_or(body)) + "\n",
        Err(_) => format!("{}\n", body.escape_ascii()),
    }
}

const EXAMPLES: &str = "Examples:
  ringwire call rocketmq://127.0.0.1:9876 --code 105 --ext topic=orders
  ringwire call rocketmq://127.0.0.1:10911 --code 9000 --body @message.bin --json
  ringwire call dubbo://127.0.0.1:1099 --heart
  ringwire call dubbo://127.0.0.1:20880/com.example.Greeter --method greet --arg 'String:\"Bo\"'
  ringwire call zookeeper://127.0.0.1:2181/com.example.Greeter --method greet --arg '\"Bo\"'";
