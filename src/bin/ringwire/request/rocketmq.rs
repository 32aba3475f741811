//! A RocketMQ request from flags.

use std::env;
use std::sync::Arc;

use bytes::Bytes;
use ringwire::ClientBuilder;
use ringwire::rocketmq::{AclSigner, Client, Command, Header, RocketMq};

use super::{ECHO_SIZE, payload};
use crate::flags::{self, misuse};
use crate::target::{Dial, Url};
use crate::text;

#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "RocketMQ request")]
pub struct RocketMqFlags {
    /// The request code; bench defaults to 9000, the echo of serve
    #[arg(long, allow_negative_numbers = true)]
    code: Option<i32>,
    /// An ext field; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = flags::pair)]
    ext: Vec<(String, String)>,
    /// The remark
    #[arg(long, value_name = "TEXT")]
    remark: Option<String>,
    /// The body: this text, @FILE, or @- for stdin
    #[arg(long, value_name = "TEXT|@FILE", value_parser = flags::content)]
    body: Option<Bytes>,
    /// The header's format [default: json]
    #[arg(long, value_name = "FORMAT")]
    header: Option<Format>,
}

impl RocketMqFlags {
    pub fn default_to_echo(&mut self, size: Option<usize>) {
        let echoes = matches!(self.code.get_or_insert(9000), 9000 | 9001);
        let size = size.unwrap_or(if echoes { ECHO_SIZE } else { 0 });
        self.body.get_or_insert_with(|| payload(size).into());
    }
}

pub struct Message {
    pub command: Command,
    hosts: String,
    protocol: RocketMq,
    signer: Option<Arc<AclSigner>>,
}

impl Message {
    pub fn new(url: &Url, flags: &RocketMqFlags, dial: &Dial) -> anyhow::Result<Self> {
        let missing = || misuse("a RocketMQ request needs --code, such as --code 105");
        let mut command = Command::new(flags.code.ok_or_else(missing)?)
            .with_body(flags.body.clone().unwrap_or_default());
        if let Some(remark) = &flags.remark {
            command.set_remark(remark);
        }
        for (key, value) in &flags.ext {
            command.set_ext(key, value);
        }
        let mut protocol = RocketMq::new().header(match flags.header {
            None | Some(Format::Json) => Header::Json,
            Some(Format::Binary) => Header::Binary,
        });
        if let Some(bytes) = dial.max_frame {
            protocol = protocol.max_frame(bytes);
        }
        Ok(Self {
            command,
            hosts: url.hosts.clone(),
            protocol,
            signer: signer()?.map(Arc::new),
        })
    }

    pub fn client(&self, builder: ClientBuilder<RocketMq>) -> Result<Client, ringwire::Error> {
        let builder = builder
            .addresses(&self.hosts)
            .protocol(self.protocol.clone());
        match &self.signer {
            Some(signer) => builder.hook(signer.clone()).build(),
            None => builder.build(),
        }
    }

    pub fn describe(&self) -> String {
        let size = text::size(self.command.body_len() as u64);
        format!("RocketMQ code {}, {size}", self.command.code())
    }
}

/// Credentials come from the environment, because every user of a machine can see flags.
fn signer() -> anyhow::Result<Option<AclSigner>> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let signer = match ["RINGWIRE_ACCESS_KEY", "RINGWIRE_SECRET_KEY"].map(variable) {
        [None, None] => return Ok(None),
        [Some(access_key), Some(secret)] => AclSigner::new(access_key, secret),
        _ => {
            return Err(misuse(
                "set both RINGWIRE_ACCESS_KEY and RINGWIRE_SECRET_KEY, or neither",
            ));
        }
    };
    Ok(Some(match variable("RINGWIRE_SECURITY_TOKEN") {
        Some(token) => signer.with_token(token),
        None => signer,
    }))
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Json,
    Binary,
}
